"""Shrinks a program for as long as it fails, using only the marks on its lines."""

import re
from collections import Counter
from itertools import accumulate
from typing import Callable

from .body import GROUP_MARK, NAME_MARK

WORD = re.compile(r"[%\w]+")


def groups_of(line: str) -> set[str]:
    return set(line.partition(GROUP_MARK)[2].split())


def names_of(line: str) -> list[str]:
    return line.partition(GROUP_MARK)[0].partition(NAME_MARK)[2].split()


def without_groups(lines: list[str], groups: set[str]) -> list[str]:
    return [line for line in lines if not groups_of(line) & groups]


def without_unused(lines: list[str]) -> list[str]:
    """Drops each line whose names no other line of its function mentions."""
    while True:
        placed = list(zip(accumulate(int(line.startswith((".func", ".visible"))) for line in lines), lines))
        mentions = Counter((function, word) for function, line in placed for word in set(WORD.findall(line)))
        kept = [line for function, line in placed
                if not names_of(line) or any(mentions[function, name] > 1 for name in names_of(line))]
        if len(kept) == len(lines):
            return lines
        lines = kept


def reduce(text: str, still_fails: Callable[[str], bool]) -> str:
    """Deletes runs of groups, ever shorter, until no single group can go."""
    lines = text.splitlines()

    def attempt(shorter: list[str]) -> bool:
        nonlocal lines
        if len(shorter) == len(lines) or not still_fails("\n".join(shorter) + "\n"):
            return False
        lines = shorter
        return True

    span = len(lines)
    while True:
        span, start, shrank = (span + 1) // 2, 0, False
        while run := sorted({group for line in lines for group in groups_of(line)}, key=int)[start:start + span]:
            if attempt(without_groups(lines, set(run))):
                shrank = True
            else:
                start += span
        shrank |= attempt(without_unused(lines))
        if span == 1 and not shrank:
            return "\n".join(lines) + "\n"

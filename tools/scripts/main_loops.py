#!/usr/bin/env python3
"""Compares the main loop of each kernel with that of ptxas: its instructions, spills and waits for wgmma.

The main loop is the innermost one with the most matrix products or, without any, the most float arithmetic. Our counts
are scaled to as much of that work as one iteration of ptxas's does. Exit status: 1 if one of ours is higher.
"""
import argparse
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from programs import add_bin_option, require, run

PRODUCTS = ("HMMA", "IMMA", "HGMMA", "QGMMA", "IGMMA")
ARITHMETIC = ("FFMA", "FADD", "FMUL")
COUNTED = {"instructions": ("",), "spills": ("LDL", "STL"), "wgmma waits": ("WARPGROUP.DEPBAR",)}
INSTRUCTION_BYTES = 16


@dataclass
class Loop:
    first: int
    body: list[str]

    def count(self, prefixes: tuple[str, ...]) -> int:
        return sum(line.startswith(prefixes) for line in self.body)

    def work(self) -> tuple[int, int]:
        products = self.count(PRODUCTS)
        return products, 0 if products else self.count(ARITHMETIC)

    def holds(self, other: "Loop") -> bool:
        return other is not self and self.first <= other.first <= self.first + len(self.body) - len(other.body)


def main_loop(listing: str) -> Loop | None:
    lines = re.findall(r"(?m)^ +[0-9a-f]+ +\[.*?\] +(.*?) *;?$", listing)
    code = [re.sub(r"^@\S+ ", "", line) for line in lines]
    loops = []
    for index, line in enumerate(code):
        target = int(line.split()[-1], 16) // INSTRUCTION_BYTES if line.startswith("BRA") else index
        # A jump back from a cold block spans the exit.
        if target < index and "EXIT" not in lines[target:index]:
            loops.append(Loop(target, code[target:index + 1]))
    working = [loop for loop in loops if any(loop.work())]
    innermost = [loop for loop in working if not any(map(loop.holds, working))]
    return max(innermost, key=lambda loop: (loop.work(), -len(loop.body))) if innermost else None


def main_loops(compiler: str, ptx: Path, arguments: argparse.Namespace, cubin: Path) -> dict[str, Loop | None]:
    for command in ([compiler, f"-arch={arguments.arch}", str(ptx), "-o", str(cubin)],
                    [require(arguments.bin / "cubin-dis"), str(cubin)]):
        result = run(command)
        if result.status != 0:
            sys.exit(f"{ptx}: {result.summary()}")
    return {name: main_loop(listing) for name, listing in re.findall(r"(?m)^(\S+):\n((?: .*\n)*)", result.out)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, nargs="+")
    add_bin_option(parser)
    parser.add_argument("--arch", default="sm_90a")
    arguments = parser.parse_args()
    worse = False
    with tempfile.TemporaryDirectory() as scratch:
        for ptx in arguments.inputs:
            ours, theirs = (main_loops(compiler, ptx, arguments, Path(scratch) / "loops.cubin")
                            for compiler in (require(arguments.bin / "ptxas-ng"), require("ptxas")))
            for name, loop in ours.items():
                reference = theirs.get(name)
                if loop is None or reference is None:
                    continue
                scale = sum(reference.work()) / sum(loop.work())
                counts = {title: (loop.count(prefixes) * scale, reference.count(prefixes))
                          for title, prefixes in COUNTED.items()}
                worse |= any(own > other for own, other in counts.values())
                print(f"{ptx.stem} {name[:24]}:",
                      ", ".join(f"{own:g}/{other} {title}" for title, (own, other) in counts.items()))
    return int(worse)


if __name__ == "__main__":
    sys.exit(main())

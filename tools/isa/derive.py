"""Learns the fields of instruction words by flipping their bits, and prints a draft to review.

The seeds are the instructions of the given cubins, one for each opcode. --sweep adds the opcodes that they lack.
"""

import argparse
import itertools
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import oracle

UNIFORM_BIT = 91
OPCODE_MASK = 0xFFF | 1 << UNIFORM_BIT
PROBED_BITS = [bit for bit in range(16, 105) if bit != UNIFORM_BIT]
PLAIN_CONTROL = 0x7F1 << 105 | 7 << 12
PAYLOAD_MASK = (1 << 105) - 1 & ~0xF000
WIDEST_ENUMERATION = 7
NUMBER = re.compile(r"-?0x[0-9a-f]+|(?<![\w.])[-+]?(\d[\d.e+-]*|INF|[QS]NAN)(?!\w)")
REGISTER = re.compile(r"\b(U?[RP]|S?B)(\d+|Z|T)\b|\bSR\w*(\.\w+)?")


def split(text: str) -> tuple[list[str], list[str]]:
    """The dotted parts of the mnemonic, and the operands."""
    head, _, rest = re.sub(r"^@\S+ ", "", text).partition(" ")
    return head.split("."), [operand.strip() for operand in rest.split(",")] if rest else []


def shape(operand: str) -> str:
    """An operand without the values of its registers and numbers."""
    plain = NUMBER.sub("#", REGISTER.sub(lambda match: match.group(1) or "SR", operand))
    return re.sub(r"[+ ]#", "", plain)


def ranges(bits: list[int]) -> str:
    runs = [[bit for _, bit in run] for _, run in itertools.groupby(enumerate(bits), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def deposit(word: int, bits: list[int], value: int) -> int:
    for index, bit in enumerate(bits):
        word = word & ~(1 << bit) | (value >> index & 1) << bit
    return word


@dataclass
class Probe:
    """What is known about the bits of one seed."""

    word: int
    text: str
    operand_bits: dict[int, list[int]] = field(default_factory=dict)
    shape_bits: dict[int, str] = field(default_factory=dict)
    modifier_bits: list[int] = field(default_factory=list)
    silent_ones: list[int] = field(default_factory=list)
    groups: list[list[int]] = field(default_factory=list)

    def classify(self, bit: int, flipped: str | None) -> None:
        head, operands = split(self.text)
        if flipped is None or split(flipped)[0] != head:
            self.modifier_bits.append(bit)
            return
        others = split(flipped)[1]
        changed = [index for index, pair in enumerate(zip(operands, others)) if pair[0] != pair[1]]
        if len(others) != len(operands):
            self.shape_bits[bit] = "(" + " ".join((Counter(others) - Counter(operands)).keys() or ["fewer"]) + ")"
        elif not changed:
            self.silent_ones += [bit] if self.word >> bit & 1 else []
        elif shape(operands[changed[0]]) == shape(others[changed[0]]):
            self.operand_bits.setdefault(changed[0], []).append(bit)
        else:
            self.shape_bits[bit] = others[changed[0]]

    def pairs(self) -> list[tuple[int, int]]:
        return [(a, b) for a, b in itertools.combinations(self.modifier_bits, 2) if b - a <= 12]

    def group(self, texts: dict[int, str | None]) -> None:
        """Two bits share a field if flipping both is not the sum of flipping each."""
        def modifiers(*bits: int) -> Counter[str] | None:
            text = texts[self.word ^ sum(1 << bit for bit in bits)]
            return None if text is None else Counter(split(text)[0])

        self.groups = [[bit] for bit in self.modifier_bits]
        for a, b in self.pairs():
            base, first, second, both = Counter(split(self.text)[0]), modifiers(a), modifiers(b), modifiers(a, b)
            if first is None or second is None or both is None:
                related = (both is not None or (first is not None and second is not None)) and b - a <= 3
            else:
                related = first + second != base + both
            if related:
                joined = sorted({bit for group in self.groups if a in group or b in group for bit in group})
                self.groups = sorted([group for group in self.groups if group[0] not in joined] + [joined])

    def values(self, group: list[int]) -> list[int]:
        count = 1 << len(group) if len(group) <= WIDEST_ENUMERATION else 0
        return [deposit(self.word, group, value) for value in range(count)]

    def report(self, texts: dict[int, str | None]) -> str:
        parts = [f"{index}={ranges(bits)}" for index, bits in sorted(self.operand_bits.items())]
        parts += [f"{bit}:{text}" for bit, text in self.shape_bits.items()]
        for group in self.groups:
            heads = [None if (text := texts[word]) is None else split(text)[0] for word in self.values(group)]
            legal = [Counter(head) for head in heads if head is not None]
            common = Counter({name: min(head[name] for head in legal) for name in legal[0]} if legal else {})
            names = ["?" if head is None or any("INVALID" in part or "?" in part for part in head)
                     else ".".join((Counter(head) - common).elements()) or "-" for head in heads]
            parts.append(f"<{ranges(group)}: {' '.join(names).rstrip('? ')}>")
        if self.silent_ones:
            parts.append(f"ones={ranges(self.silent_ones)}")
        return f"{opcode(self.word):04x} {self.text}\n    {' '.join(parts)}"


def opcode(word: int) -> int:
    return word & 0xFFF | (word >> UNIFORM_BIT & 1) << 12


def with_opcode(word: int, code: int) -> int:
    return word & ~OPCODE_MASK | code & 0xFFF | (code >> 12) << UNIFORM_BIT


def sweep(arch: str, seeds: dict[int, int]) -> None:
    """Tries every other opcode, on the fields of a seed with the same low bits, and on blank fields."""
    blanks = [PLAIN_CONTROL | 0x040302 << 16 | extra for extra in (0, 7 << 81 | 7 << 87 | 1 << 72 | 4 << 73 | 1 << 84)]
    tries = {code: [with_opcode(word, code) for word in
                    [seed for known, seed in seeds.items() if known & 0x1FF == code & 0x1FF][:1] + blanks]
             for code in range(1 << 13) if code not in seeds}
    texts = oracle.lookup(arch, itertools.chain(*tries.values()))
    for code, words in tries.items():
        legal = [word for word in words if texts[word]]
        if legal:
            seeds[code] = min(legal, key=lambda word: "INVALID" in str(texts[word]))


def probe(arch: str, words: list[int]) -> list[str]:
    texts = oracle.lookup(arch, words + [word ^ 1 << bit for word in words for bit in PROBED_BITS])
    probes = [Probe(word, text) for word in words if (text := texts[word])]
    for each in probes:
        for bit in PROBED_BITS:
            each.classify(bit, texts[each.word ^ 1 << bit])
    texts |= oracle.lookup(arch, (each.word ^ 1 << a ^ 1 << b for each in probes for a, b in each.pairs()))
    for each in probes:
        each.group(texts)
    texts |= oracle.lookup(arch, (word for each in probes for group in each.groups for word in each.values(group)))
    return [each.report(texts) for each in probes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="cubins, or listings made by nvdisasm -hex")
    parser.add_argument("--arch", default="SM90")
    parser.add_argument("--sweep", action="store_true", help="also try the opcodes that the files lack")
    parser.add_argument("--word", action="append", default=[], help="a further seed, as 32 hexadecimal digits")
    options = parser.parse_args()
    seeds: dict[int, int] = {}
    for path in options.files:
        for word, _ in oracle.listed_instructions(path):
            seeds.setdefault(opcode(word), word & PAYLOAD_MASK | PLAIN_CONTROL)
    if options.sweep:
        sweep(options.arch, seeds)
    words = [seeds[code] for code in sorted(seeds, key=lambda code: (code & 0x1FF, code))]
    words += [int(word, 16) & PAYLOAD_MASK | PLAIN_CONTROL for word in options.word]
    print("\n".join(probe(options.arch, words)))


if __name__ == "__main__":
    main()

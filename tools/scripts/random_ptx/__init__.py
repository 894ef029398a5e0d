"""Seeded random PTX kernels whose results depend on no thread order and on nothing undefined."""

import itertools
import random
import re
from dataclasses import dataclass

from . import functions, memory
from .body import GROUP_MARK, Body, Line
from .calls import draw_callees

INSTRUCTION = re.compile(r"(?:^|[;:{}] )(?:@\S+ )?[a-z][\w.]*[^;:\n]*(?=;)", re.MULTILINE)
TABLE = ", ".join(str(index * 0x9e3779b1 % (1 << 32)) for index in range(memory.TABLE_BYTES // 4))
HEADER = (f".version 8.8\n.target sm_90\n.address_size 64\n.const .align 16 .u32 table[] = {{{TABLE}}};\n"
          f".global .align 16 .b8 pool[{memory.SLOT_BYTES * memory.MOST_THREADS}];\n")


@dataclass(frozen=True)
class Program:
    """Kernel k<seed>, with its launch line and the functions that it calls."""
    seed: int
    text: str
    features: frozenset[str] = frozenset()

    @property
    def kernel(self) -> str:
        return f"k{self.seed}"

    def instructions(self) -> int:
        return len(INSTRUCTION.findall(self.text))


def program(seed: int, sm: int = 90) -> Program:
    rng, serial = random.Random(seed), itertools.count(1)
    features: set[str] = set()
    body = Body(rng, serial, features, functions.draw_counts(rng, True))
    body.threads_per_block = rng.choice([64, 64, 32])
    memory.add_kernel_views(body)
    size = rng.choice([400, 900]) if rng.random() < 0.01 else rng.choice([30, 40, 60, 80, 110])
    callees, pointer, lines = None, Line("0"), []
    if rng.random() < 0.1:
        passed = next((view for view in body.views if view.space == ""), None)
        pointer = Line(passed.base, passed.needs) if passed else pointer
        callees = draw_callees(rng, f"f{seed}", passed.size if passed else 0, body.group())
        lines = [f".func {callees.signature(name)};{GROUP_MARK}{callees.needs[0]}" for name in callees.names]
        for index in range(len(callees.names)):
            inner = Body(rng, serial, features, functions.draw_counts(rng, False))
            lines += functions.device_function(inner, callees, index)
    lines += functions.kernel(body, f"k{seed}", callees, pointer, size)
    text = "\n".join(lines) + "\n"
    if sm < 80:
        text = re.sub(r"activemask.b32 s; redux\S+ t, (\S+), s;", r"mov.b32 s, %lanemask_eq; mov.b32 t, \1;", text)
        text = re.sub(r"redux\.sync\S+", "match.any.sync.b32", text)
    return Program(seed, text, frozenset(features))


def module(programs: list[Program]) -> str:
    return HEADER + "".join(each.text for each in programs)

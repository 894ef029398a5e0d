"""Seeded PTX in the style of nvcc's and Triton's: tiles, reductions, hashes and tables. It is compiled, never run."""

import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

HEADER = '.version 8.8\n.target sm_90\n.address_size 64\n.file 1 "typical.cu"\n'
FAMILIES = {"pred": "%p", "b16": "%rs", "b32": "%r", "b64": "%rd", "f32": "%f", "f64": "%fd"}
PARAMETERS = ["u64", "u64", "u64", "u32", "u32", "u32", "u32"]


class Kernel:
    """A body under construction, with the values that any part of it may use."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.name = f"_Z14typical_kernelILi{seed}EEvPKT_S2_PS0_iiii"
        self.real = self.rng.choice(["f32", "f64"])
        self.bytes = int(self.real[1:]) // 8
        self.located = seed % 4 == 0
        self.lines: list[str] = []
        self.counts: Counter[str] = Counter()
        loaded = [self.op(f"ld.param.{kind}", f"b{kind[1:]}", f"[{self.name}_param_{index}]")
                  for index, kind in enumerate(PARAMETERS)]
        self.arrays = [self.op("cvta.to.global.u64", "b64", pointer) for pointer in loaded[:3]]
        self.sizes = loaded[3:]
        self.thread = self.op("mov.u32", "b32", "%tid.x")
        self.index = self.op("mad.lo.s32", "b32", self.op("mov.u32", "b32", "%ctaid.x"),
                             self.op("mov.u32", "b32", "%ntid.x"), self.thread)
        tile = self.op("mov.u32", "b32", "tile")
        self.row = self.op("add.s32", "b32", tile, self.op("shl.b32", "b32", self.thread, 4))

    def fresh(self, family: str) -> str:
        self.counts[family] += 1
        return f"{FAMILIES.get(family, family)}{self.counts[family]}"

    def emit(self, opcode: str, *operands: str | int) -> None:
        if self.located and self.rng.random() < 0.3:
            self.lines.append(f"\t.loc\t1 {self.rng.randrange(1, 200)} {self.rng.randrange(1, 40)}")
        self.lines.append(f"\t{opcode} \t{', '.join(map(str, operands))};")

    def op(self, opcode: str, family: str, *sources: str | int) -> str:
        result = self.fresh(family)
        self.emit(opcode, result, *sources)
        return result

    def arithmetic(self, opcode: str, *sources: str) -> str:
        return self.op(f"{opcode}.{self.real}", self.real, *sources)

    def zero(self) -> str:
        return self.arithmetic("mov", "0f00000000" if self.real == "f32" else "0d0000000000000000")

    @contextmanager
    def within_bounds(self, index: str) -> Iterator[None]:
        outside = self.op("setp.ge.s32", "pred", index, self.rng.choice(self.sizes))
        if self.rng.random() < 0.2:
            outside = self.op("or.pred", "pred", outside, self.op("setp.lt.s32", "pred", self.thread, 8))
        label = self.fresh("$L__BB0_")
        self.emit(f"@{outside} bra", label)
        yield
        self.lines.append(f"\n{label}:")

    @contextmanager
    def loop(self) -> Iterator[str]:
        counter = self.op("mov.u32", "b32", 0)
        label = self.fresh("$L__BB0_")
        self.lines.append(f"\n{label}:")
        yield counter
        self.emit("add.s32", counter, counter, self.rng.choice([1, 16, 32]))
        self.emit(f"@{self.op('setp.lt.s32', 'pred', counter, self.sizes[2])} bra", label)

    def element(self, array: str, index: str) -> str:
        if self.rng.random() < 0.4:
            offset = self.op("mul.wide.s32", "b64", index, self.bytes)
        else:
            stride = self.op("cvt.s64.s32", "b64", self.sizes[3])
            place = self.op("mad.lo.s64", "b64", self.op("cvt.s64.s32", "b64", index), stride,
                            self.op("cvt.u64.u32", "b64", self.thread))
            offset = self.op("shl.b64", "b64", place, self.bytes // 4 + 1)
        return f"[{self.op('add.s64', 'b64', array, offset)}]"

    def load(self, start: str, step: int) -> str:
        index = self.op("add.s32", "b32", start, 32 * step)
        value = self.zero()
        with self.within_bounds(index):
            self.emit(f"ld.global.{self.real}", value, self.element(self.arrays[step % 2], index))
        return value

    def store(self, values: list[str]) -> None:
        for step, value in enumerate(values):
            index = self.op("add.s32", "b32", self.index, 8 * step)
            with self.within_bounds(index):
                place = self.element(self.arrays[2], index)
                old = self.arithmetic("mul", self.arithmetic("ld.global", place), values[0])
                self.emit(f"st.global.{self.real}", place, self.arithmetic("sub", value, old))

    def stage(self, counter: str, count: int) -> None:
        start = self.op("add.s32", "b32", self.index, counter)
        for step in range(count):
            self.emit(f"st.shared.{self.real}", f"[{self.row}+{512 * step}]", self.load(start, step))
        self.emit("bar.sync", 0)

    def text(self) -> str:
        parameters = ",\n".join(f"\t.param .{kind} {self.name}_param_{index}" for index, kind in enumerate(PARAMETERS))
        registers = [f"\t.reg .{family} \t{stem}<{self.counts[family] + 1}>;" for family, stem in FAMILIES.items()]
        return "\n".join([f"\t// .globl\t{self.name}", f".visible .entry {self.name}(\n{parameters}\n)\n{{", *registers,
                          "\t.shared .align 16 .b8 tile[32768];", *self.lines, "\tret;\n}\n"])


def tiled_product(kernel: Kernel) -> None:
    side = kernel.rng.choice([2, 2, 4, 4, 6])
    sums = [kernel.zero() for _ in range(side * side)]
    with kernel.loop() as counter:
        kernel.stage(counter, 2 * side)
        partial = sums
        for step in range(kernel.rng.choice([4, 8])):
            factors = [kernel.arithmetic("ld.shared", f"[{kernel.row}+{kernel.bytes * (64 * step + index)}]")
                       for index in range(2 * side)]
            partial = [kernel.arithmetic("fma.rn", factors[index // side], factors[side + index % side], old)
                       for index, old in enumerate(partial)]
        for total, new in zip(sums, partial):
            kernel.emit(f"mov.{kernel.real}", total, new)
    kernel.store(sums)


def reduction(kernel: Kernel) -> None:
    total = kernel.zero()
    with kernel.loop() as counter:
        start = kernel.op("add.s32", "b32", kernel.index, counter)
        for step in range(kernel.rng.choice([1, 2, 8, 16])):
            product = kernel.arithmetic("mul", kernel.load(start, step), total)
            kernel.emit(f"add.{kernel.real}", total, total, product)
    single = kernel.op("cvt.rn.f32.f64", "f32", total) if kernel.real == "f64" else total
    for distance in (16, 8, 4, 2, 1):
        bits = kernel.op("shfl.sync.bfly.b32", "b32", kernel.op("mov.b32", "b32", single), distance, 31, -1)
        single = kernel.op("add.f32", "f32", single, kernel.op("mov.b32", "f32", bits))
    whole = kernel.op("cvt.f64.f32", "f64", single) if kernel.real == "f64" else single
    kernel.store([kernel.arithmetic("div.rn", total, kernel.arithmetic("sqrt.rn", whole))])


def hash_rounds(kernel: Kernel) -> None:
    words = [kernel.index, *kernel.sizes[:3]]
    for _ in range(kernel.rng.choice([20, 60])):
        a, b, c, d = words
        high = kernel.op("mul.hi.u32", "b32", a, kernel.rng.randrange(1 << 31))
        mixed = kernel.op("xor.b32", "b32", kernel.op("shr.u32", "b32", b, 7), kernel.op("and.b32", "b32", c, high))
        chosen = kernel.op("selp.b32", "b32", c, d, kernel.op("setp.eq.s32", "pred", mixed, 0))
        words = [b, kernel.op("add.s32", "b32", mixed, d), chosen, kernel.op("mul.lo.s32", "b32", a, 69069)]
    words[0] = kernel.op("rem.u32", "b32", words[0], kernel.sizes[0])
    kernel.store([kernel.op(f"cvt.rn.{kernel.real}.u32", kernel.real, word) for word in words])


def tensor_product(kernel: Kernel) -> None:
    def vector(registers: list[str]) -> str:
        return "{" + ", ".join(registers) + "}"

    tiles = [[kernel.op("mov.f32", "f32", "0f00000000") for _ in range(4)] for _ in range(kernel.rng.choice([4, 16]))]
    with kernel.loop() as counter:
        for step in range(4):
            column = kernel.op("add.s32", "b32", counter, step)
            kernel.lines.append("\t// begin inline asm")
            kernel.emit("cp.async.cg.shared.global", f"[{kernel.row}+{2048 * step}]",
                        kernel.element(kernel.arrays[0], column), 16)
            kernel.lines.append("\t// end inline asm")
        kernel.emit("cp.async.commit_group")
        kernel.emit("cp.async.wait_group", 1)
        for index, sums in enumerate(2 * tiles):
            factors = [kernel.fresh("b32") for _ in range(4)]
            kernel.emit("ldmatrix.sync.aligned.m8n8.x4.shared.b16", vector(factors), f"[{kernel.row}+{256 * index}]")
            kernel.emit("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", vector(sums), vector(factors),
                        vector(factors[2:]), vector(sums))
    for index, sums in enumerate(tiles):
        halves = [kernel.op("cvt.rn.f16.f32", "b16", kernel.op("ex2.approx.f32", "f32", each)) for each in sums]
        pairs = [kernel.op("mov.b32", "b32", vector(halves[first:first + 2])) for first in (0, 2)]
        row = kernel.op("or.b32", "b32", kernel.index, 64 * index)
        inside = kernel.op("setp.lt.s32", "pred", row, kernel.sizes[0])
        kernel.emit(f"@{inside} st.global.v2.b32", kernel.element(kernel.arrays[2], row), vector(pairs))


SHAPES = [tiled_product, reduction, tiled_product, hash_rounds, reduction, tiled_product, tensor_product]


def module(seeds: range) -> str:
    rng = random.Random(seeds.start)
    table = ", ".join(str(rng.randrange(256)) for _ in range(1000 * len(seeds)))
    parts = [HEADER, f".global .align 4 .b8 table[{1000 * len(seeds)}] = {{{table}}};\n"]
    for seed in seeds:
        kernel = Kernel(seed)
        SHAPES[seed % len(SHAPES)](kernel)
        parts.append(kernel.text())
    return "\n".join(parts)

#!/usr/bin/env python3
"""Prints PTX in which ptxas has nothing to put between two dependent operations, so it leaves its shortest distance."""

import re
import sys

# Each operation reads and writes 32 bits: {a} is the dependent source, {d} the result, %k0 and %k1 are long ready.
OPERATIONS: dict[str, str] = {
    "lop": "lop3.b32 {d}, {a}, %k0, %k1, 0x6a;",
    "shf": "shf.l.wrap.b32 {d}, {a}, %k0, %k1;",
    "prmt": "prmt.b32 {d}, {a}, %k0, %k1;",
    "add3": "add.s32 %spare, {a}, %k0; add.s32 {d}, %spare, %k1;",
    "addi": "add.s32 {d}, {a}, 77;",
    "lea": "shl.b32 %spare, {a}, 3; add.s32 {d}, %spare, %k0;",
    "addmin": "add.s32 %spare, {a}, %k0; min.s32 {d}, %spare, %k1;",
    "min": "min.s32 {d}, {a}, %k0;",
    "fmin": "min.f32 {d}, {a}, %k0;",
    "abs": "abs.s32 {d}, {a};",
    "sad": "sad.s32 {d}, {a}, %k0, %k1;",
    "sad4": "vabsdiff4.u32.u32.u32.add {d}, {a}, %k0, %k1;",
    "bmsk": "bmsk.clamp.b32 {d}, {a}, %k0;",
    "sext": "szext.clamp.s32 {d}, {a}, %k0;",
    "fset": "set.lt.f32.f32 {d}, {a}, %k0;",
    "i2fp": "cvt.rn.f32.s32 {d}, {a};",
    "f2fp": "cvt.rn.f16x2.f32 {d}, {a}, %k0;",
    "i2i": "cvt.sat.s8.s32 {d}, {a};",
    "i2ip": "cvt.pack.sat.u8.s32.b32 {d}, {a}, %k0, %k1;",
    "f2ip": "cvt.rzi.sat.u8.f32 {d}, {a};",
    "fp8": "cvt.rn.satfinite.e4m3x2.f32 %h, {a}, %k0; cvt.rn.f16x2.e4m3x2 {d}, %h;",
    "ffma": "fma.rn.f32 {d}, {a}, %k0, %k1;",
    "fadd": "add.rn.f32 {d}, {a}, %k0;",
    "fmul": "mul.rn.f32 {d}, {a}, %k0;",
    "pair": "mov.b64 %w, {{{a}, %k1}}; fma.rn.f32x2 %w, %w, %out, %w; mov.b64 {{{d}, %spare}}, %w;",
    "min3": "min.f32 {d}, {a}, %k0, %k1;",
    "mixed": "mov.b32 {{%h, %g}}, %k0; add.rn.f32.f16 {d}, %h, {a};",
    "imad": "mad.lo.s32 {d}, {a}, %k0, %k1;",
    "idp": "dp4a.u32.u32 {d}, {a}, %k0, %k1;",
    "high": "mul.hi.u32 {d}, {a}, %k0;",
    "wide": "mad.wide.u32 %w, {a}, %k0, %out; mov.b64 {{{d}, %spare}}, %w;",
    "addlow": "mov.b64 %w, {{{a}, %k1}}; mad.wide.u32 %w, %k0, %k1, %w; mov.b64 {{%spare, {d}}}, %w;",
    "addhigh": "mov.b64 %w, {{%k1, {a}}}; mad.wide.u32 %w, %k0, %k1, %w; mov.b64 {{%spare, {d}}}, %w;",
    "hfma": "fma.rn.relu.f16x2 {d}, {a}, %k0, %k1;",
    "hplain": "fma.rn.f16x2 {d}, {a}, %k0, %k1;",
    "hadd": "add.rn.f16x2 {d}, {a}, %k0;",
    "hmul": "mul.rn.f16x2 {d}, {a}, %k0;",
    "bfma": "fma.rn.bf16x2 {d}, {a}, %k0, %k1;",
    "hmin3": "min.f16x2 %spare, {a}, %k0; min.f16x2 {d}, %spare, %k1;",
    "hcvt": "mov.b32 {{%h, %g}}, {a}; cvt.f32.f16 {d}, %h;",
    "hmin": "min.f16x2 {d}, {a}, %k0;",
    "hset": "set.lt.f16x2.f16x2 {d}, {a}, %k0;",
    "double": "mov.b64 %w, {{{a}, %k1}}; add.rn.f64 %w, %w, %out; mov.b64 {{{d}, %spare}}, %w;",
    "dfma": "mov.b64 %w, {{{a}, %k1}}; fma.rn.f64 %w, %w, %out, %w; mov.b64 {{%spare, {d}}}, %w;",
    "dsel": "mov.b64 %w, {{{a}, %k1}}; setp.lt.f64 %p, %w, %out; selp.b32 {d}, %k0, %k1, %p;",
    "f2f": "cvt.rn.f16.f32 %h, {a}; cvt.rni.f16.f16 %h, %h; mov.b32 {d}, {{%h, %h}};",
    "f2d": "cvt.f64.f32 %w, {a}; mov.b64 {{%spare, {d}}}, %w;",
    "frnd": "cvt.rni.f32.f32 {d}, {a};",
    "i2f": "cvt.rm.f32.u32 {d}, {a};",
    "flo": "bfind.u32 {d}, {a};",
    "brev": "brev.b32 {d}, {a};",
    "store": "st.shared.b32 [{a}], %k0; mov.b32 {d}, %k1;",
    "sleep": "nanosleep.u32 {a}; mov.b32 {d}, %k1;",
    "barrier": "bar.sync {a}; mov.b32 {d}, %k1;",
    "mufu": "ex2.approx.ftz.f32 {d}, {a};",
    "popc": "popc.b32 {d}, {a};",
    "f2i": "cvt.rzi.s32.f32 {d}, {a};",
    "shared": "ld.shared.b32 {d}, [{a}];",
    "constant": "ld.const.b32 {d}, [{a}];",
    "shfl": "shfl.sync.bfly.b32 {d}, {a}, %k0, %k1, -1;",
    "match": "match.any.sync.b32 {d}, {a}, -1;",
    "redux": "redux.sync.add.s32 {d}, {a}, -1;",
    "vote": "setp.lt.s32 %p, {a}, %k0; vote.sync.ballot.b32 {d}, %p, -1;",
    "sel": "setp.lt.f32 %p, {a}, %k0; selp.b32 {d}, %k0, %k1, %p;",
    "hsel": "setp.lt.f16x2 %p|%q, {a}, %k0; selp.b32 {d}, %k0, %k1, %p;",
    "hguard": "setp.lt.f16x2 %p|%q, {a}, %k0; @%p st.shared.b32 [%k0], %k1; mov.b32 {d}, {a};",
    "carry": "add.cc.u32 %spare, {a}, %k0; addc.u32 {d}, %k0, %k1;",
    "madcarry": "mad.hi.cc.u32 %spare, {a}, %k0, %k1; madc.hi.u32 {d}, %k0, %k1, %spare;",
    "clock": "mov.u32 %spare, %clock; xor.b32 {d}, %spare, {a};",
    "mma": "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {{{d}, %spare}}, {{{a}, %k0, %k1, %k0}}, "
    "{{%k0, %k1}}, {{%k1, %k0}};",
    "mma8": "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {{{d}, %spare}}, {{%k0, %k1}}, {{{a}}}, {{%k0, %k1}};",
}


def product(shape: str, sums: int, left: int, right: int) -> str:
    def vector(first: str, rest: str, count: int) -> str:
        return "{{" + ", ".join([first, *(rest.format(index) for index in range(1, count))]) + "}}"

    kind, metadata = (".sp", ", %k1, 0") if shape.startswith("sp") else ("", "")
    return (f"mma{kind}.sync.aligned.{shape.removeprefix('sp.')} {vector('{d}', '%s{}', sums)}, "
            f"{vector('{a}', '%k0', left)}, {vector('%k0', '%k0', right)}, {vector('%k1', '%k1', sums)}{metadata};")


# These only produce: as consumers they would mostly wait for the copies that gather their operands.
PRODUCTS = [product(*row) for row in (
    ("m16n8k4.row.col.f32.tf32.tf32.f32", 4, 2, 1), ("m16n8k8.row.col.f32.tf32.tf32.f32", 4, 4, 2),
    ("m16n8k8.row.col.f32.bf16.bf16.f32", 4, 2, 1), ("m16n8k16.row.col.f32.bf16.bf16.f32", 4, 4, 2),
    ("sp.m16n8k8.row.col.f32.tf32.tf32.f32", 4, 2, 2), ("sp.m16n8k16.row.col.f32.tf32.tf32.f32", 4, 4, 4),
    ("sp.m16n8k16.row.col.f32.f16.f16.f32", 4, 2, 2), ("sp.m16n8k32.row.col.f32.f16.f16.f32", 4, 4, 4),
    ("m16n8k8.row.col.f32.f16.f16.f32", 4, 2, 1), ("m16n8k32.row.col.f32.e4m3.e4m3.f32", 4, 4, 2),
    ("m8n8k32.row.col.s32.s4.s4.s32", 2, 1, 1), ("m8n8k128.row.col.s32.b1.b1.s32.xor.popc", 2, 1, 1),
    ("m8n8k16.row.col.s32.s8.s8.s32", 2, 1, 1), ("m16n8k16.row.col.s32.s8.s8.s32", 4, 2, 1),
    ("m16n8k32.row.col.s32.s8.s8.s32", 4, 4, 2), ("sp.m16n8k32.row.col.s32.s8.s8.s32", 4, 2, 2),
    ("sp.m16n8k64.row.col.s32.s8.s8.s32", 4, 4, 4), ("m8n8k128.row.col.s32.b1.b1.s32.and.popc", 2, 1, 1),
    ("m16n8k128.row.col.s32.b1.b1.s32.and.popc", 4, 2, 1), ("m16n8k256.row.col.s32.b1.b1.s32.and.popc", 4, 4, 2))]

# What an operation must not contain before an SM.
NEWER = {80: r"relu|bf16|tf32|redux|min\.f16|cvt\.rn\.f16x2|\.sp\.|m16n8k(?!8)|and\.popc", 89: "e4m3",
         100: r"f32x2|min\.f32 .*%k1|add\.rn\.f32\.f16"}

PROLOGUE = """{
.reg .b32 %k<2>, %v<3>, %s<4>, %spare; .reg .b64 %w, %out, %base; .reg .b16 %h, %g; .reg .pred %p, %q;
ld.param.b64 %base, [data]; mov.u32 %spare, %tid.x; mad.wide.u32 %out, %spare, 16, %base;
ld.global.v4.b32 {%k0, %k1, %v0, %spare}, [%out];"""


def with_each_source(operation: str) -> list[str]:
    """The dependent value takes the place of each source in turn."""
    swapped = [operation.replace("{a}", "@").replace(ready, "{a}").replace("@", ready)
               for ready in ("%k0", "%k1") if ready in operation and "@" not in operation]
    return [operation, *swapped]


def main() -> None:
    arch = sys.argv[1] if len(sys.argv) > 1 else "sm_90"
    print(f".version 9.0\n.target {arch}\n.address_size 64")
    lacking = [pattern for sm, pattern in NEWER.items() if int(arch[3:].rstrip("af")) < sm]

    def exists(operation: str) -> bool:
        return not any(re.search(pattern, operation) for pattern in lacking)

    seconds = [second for operation in filter(exists, OPERATIONS.values()) for second in with_each_source(operation)]
    for name, first in [*OPERATIONS.items(), *enumerate(PRODUCTS)]:
        if not exists(first):
            continue
        print(f".visible .entry after_{name}(.param .b64 data)\n{PROLOGUE}")
        for second in seconds:
            print(first.format(d="%v1", a="%v0"))
            print(second.format(d="%v2", a="%v1"))
            # The first result lives on, or the second would overwrite it and have to wait for that too.
            print("atom.global.exch.b32 %v0, [%out], %v2; mad.lo.u32 %v0, %v0, %v0, %v1;")
        print("st.global.b32 [%out], %v0;\nret;\n}")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Prints PTX in which ptxas has nothing to put between two dependent operations, so it leaves its shortest distance."""

import itertools

# Each operation reads and writes 32 bits: {a} is the dependent source, {d} the result, %k0 and %k1 are long ready.
OPERATIONS: dict[str, str] = {
    "lop": "lop3.b32 {d}, {a}, %k0, %k1, 0x6a;",
    "shf": "shf.l.wrap.b32 {d}, {a}, %k0, %k1;",
    "prmt": "prmt.b32 {d}, {a}, %k0, %k1;",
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
    "imad": "mad.lo.s32 {d}, {a}, %k0, %k1;",
    "idp": "dp4a.u32.u32 {d}, {a}, %k0, %k1;",
    "high": "mul.hi.u32 {d}, {a}, %k0;",
    "wide": "mad.wide.u32 %w, {a}, %k0, %out; mov.b64 {{{d}, %spare}}, %w;",
    "addlow": "mov.b64 %w, {{{a}, %k1}}; mad.wide.u32 %w, %k0, %k1, %w; mov.b64 {{%spare, {d}}}, %w;",
    "addhigh": "mov.b64 %w, {{%k1, {a}}}; mad.wide.u32 %w, %k0, %k1, %w; mov.b64 {{%spare, {d}}}, %w;",
    "hfma": "fma.rn.relu.f16x2 {d}, {a}, %k0, %k1;",
    "hadd": "add.rn.f16x2 {d}, {a}, %k0;",
    "hcvt": "mov.b32 {{%h, %g}}, {a}; cvt.f32.f16 {d}, %h;",
    "hmin": "min.f16x2 {d}, {a}, %k0;",
    "hset": "set.lt.f16x2.f16x2 {d}, {a}, %k0;",
    "double": "mov.b64 %w, {{{a}, %k1}}; add.rn.f64 %w, %w, %out; mov.b64 {{{d}, %spare}}, %w;",
    "mufu": "ex2.approx.ftz.f32 {d}, {a};",
    "popc": "popc.b32 {d}, {a};",
    "f2i": "cvt.rzi.s32.f32 {d}, {a};",
    "shared": "ld.shared.b32 {d}, [{a}];",
    "constant": "ld.const.b32 {d}, [{a}];",
    "shfl": "shfl.sync.bfly.b32 {d}, {a}, 1, 31, -1;",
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

PROLOGUE = """{
.reg .b32 %k<2>, %v<3>, %spare; .reg .b64 %w, %out, %base; .reg .b16 %h, %g; .reg .pred %p, %q;
ld.param.b64 %base, [data]; mov.u32 %spare, %tid.x; mad.wide.u32 %out, %spare, 16, %base;
ld.global.v4.b32 {%k0, %k1, %v0, %spare}, [%out];"""


def main() -> None:
    print(".version 8.0\n.target sm_90\n.address_size 64")
    for first, rest in itertools.groupby(itertools.product(OPERATIONS, repeat=2), key=lambda pair: pair[0]):
        print(f".visible .entry after_{first}(.param .b64 data)\n{PROLOGUE}")
        for _, second in rest:
            print(OPERATIONS[first].format(d="%v1", a="%v0"))
            print(OPERATIONS[second].format(d="%v2", a="%v1"))
            print("atom.global.exch.b32 %v0, [%out], %v2;")
        print("st.global.b32 [%out], %v0;\nret;\n}")


if __name__ == "__main__":
    main()

"""Statements that only compute. Each float operation names its rounding, so that none may fuse."""

import re

from .body import OPERAND, RELATION, UNIFORM_TWINS, Body, Line, Place

FLOAT_RELATION = "<eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan>"
BASIC = ["<add|sub>.s32 $r, $r, #r;", "xor.b32 $r, $r, #r;", f"setp.{RELATION}.<s32|u32> $p, $r, #r;"]
OPERATIONS = [
    "<add|sub|mul.lo|mul.hi|min|max>.<s32|u32> $r, #r, #r;",
    "<and|or|xor>.b32 $r, #r, #r;",
    "and.b32 $r, $r, <3|15|255>;",
    "<not|brev|popc|clz|cnot|mov>.b32 $r, $r;",
    "<neg|abs|bfind>.s32 $r, $r;",
    "mov.b32 $r, #r;",
    "mov.b64 $d, #d;",
    "mov.b32 t, %r0; mov.b32 %r0, %r1; mov.b32 %r1, t;",
    "mov.u32 t, <%tid.x|%laneid|%ntid.x|%ctaid.x|%lanemask_lt>; <add|mul.lo>.s32 $r, t, #r;",
    "<mad.lo|mad.hi|sad>.<s32|u32> $r, #r, #r, #r;",
    "mul24.lo.<s32|u32> $r, $r, #r;",
    "dp4a.<u32|s32>.<u32|s32> $r, $r, $r, #r;",
    "<shl.b32|shr.u32|shr.s32> $r, #r, ~;",
    "shl.b32 t, $r, <1|8|16|24>; shr.<u32|s32> $r, t, <1|8|16|24>;",
    "shr.<u32|s32> t, $r, <3|8|16|24|31>; and.b32 $r, t, <1|255|0xffff|0x1f0>;",
    "shf.<l|r>.<wrap|clamp>.b32 $r, #r, #r, ~;",
    "prmt.b32 $r, #r, #r, #r;",
    "lop3.b32 $r, #r, #r, #r, <0x96|0xe8|0xca|0x1b|0x80|0x3c|0x0f|0xfe>;",
    "bfe.u32 $r, $r, ~, ~;",
    "bfe.s32 $r, $r, <0|5|16|31>, ~;",
    "bfi.b32 $r, #r, #r, ~, ~;",
    "<div|rem>.<s32|u32> $r, $r, <3|7|16|1000|641>;",
    "shl.b32 t, $r, <1|2|5|31>; <add|sub>.s32 $r, #r, t;",
    "<shr.u32|shr.s32> t, $r, <1|9|31>; add.s32 $r, t, #r;",
    "mul.lo.s32 t, $r, #r; <add|sub>.s32 $r, #r, t;",
    "<add|sub>.s32 t, #r, #r; <add|sub>.s32 t, #r, t; <add|sub>.s32 $r, t, #r;",
    "add.s32 t, $r, <1|-1|16|0x7fffffff>; <mul.lo.s32|shl.b32> t, t, <2|3>; <add|sub>.s32 $r, t, #r;",
    "add.s32 t, %r0, <1|-4>; add.s32 s, %r1, <4|-1>; <add|sub>.s32 t, t, s; sub.s32 $r, t, <%r0|%r1>;",
    "mul.lo.s32 t, $r, <3|-1|65536>; mul.lo.s32 t, t, #r; mul.lo.s32 $r, t, <5|65536>;",
    "<min|max>.<s32|u32> t, $r, #r; <min|max>.<s32|u32> $r, t, #r;",
    "<and|or|xor>.b32 t, $r, #r; <and|or|xor>.b32 t, t, #r; <and|or|xor>.b32 $r, t, #r;",
    "and.b32 t, $r, <1|4|255|0x80000000>; setp.<eq|ne>.s32 $p, t, <0|1|4>;",
    f"<add|sub>.s32 t, $r, #r; setp.{RELATION}.<s32|u32> $p, t, #r;",
    "<add|sub|mul.lo|mul.hi|min|max>.<s16|u16> $h, #h, #h;",
    "<and|xor>.b16 $h, $h, #h;",
    "<shl.b16|shr.u16|shr.s16> $h, $h, ~;",
    "<add|sub|mul.lo|mul.hi|min|max>.<s64|u64> $d, #d, #d;",
    "add.s64 $d, $d, #d;",
    "<add|sub>.s64 w, $d, #d; <add|sub>.s64 w, #d, w; add.s64 $d, w, <1|-8|0xffffffff>;",
    "<and|or|xor>.b64 $d, $d, #d;",
    "<neg.s64|abs.s64|not.b64|brev.b64> $d, $d;",
    "<shl.b64|shr.u64|shr.s64> $d, $d, ~;",
    "mul.wide.<s32|u32> w, $r, #r; <add|sub>.s64 $d, #d, w;",
    "add.s32 t, $r, <1|-1|0x7fffffff>; mul.wide.<s32|u32> w, t, <4|12>; add.s64 $d, #d, w;",
    "mad.wide.<s32|u32> $d, #r, #r, #d;",
    "mul.wide.<s16|u16> $r, $h, #h;",
    "cvt.<s64.s32|u64.u32> w, $r; shl.b64 w, w, <0|2|3|30|31|32>; add.s64 $d, #d, w;",
    "shl.b64 w, $d, <1|4|31|33>; add.s64 $d, w, #d;",
    "cvt.<s64.s32|u64.u32> $d, $r;",
    "cvt.<u32.u64|sat.s32.s64> $r, $d;",
    "cvt.<s32.s16|u32.u16|s32.s8|u32.u8> $r, $h;",
    "cvt.<u16.u32|sat.s16.s32> $h, $r;",
    "mov.b64 $d, {$r, $r};",
    "mov.b64 {t, $r}, $d; xor.b32 $r, t, $r;",
    "mov.b32 $r, {$h, $h};",
    "add.cc.u64 $d, #d, #d; addc.u64 $d, #d, #d;",
    f"setp.{RELATION}.<s32|u32> $p, #r, #r;",
    f"setp.{RELATION}.<s64|u64> $p, #d, #d;",
    f"setp.{RELATION}.<s16|u16> $p, $h, #h;",
    f"setp.{RELATION}.<and|or|xor>.s32 $p, $r, #r, <!|>$p;",
    f"setp.{RELATION}.u32 q, $r, #r; <and|or|xor>.pred $p, q, $p;",
    f"setp.{FLOAT_RELATION}.f32 $p, $f, #f;",
    f"setp.{FLOAT_RELATION}.f64 q, $D, #D; not.pred q, q; <and|or>.pred $p, $p, q;",
    f"set.{RELATION}.u32.<s32|u32> $r, $r, #r;",
    "<and|or|xor>.pred $p, $p, $p;",
    "<not|mov>.pred $p, $p;",
    "selp.b32 $r, #r, #r, $p;",
    "selp.b64 $d, #d, #d, $p;",
    "selp.f32 $f, #f, #f, $p;",
    "selp.b32 t, <0|1|5>, <0|1>, $p; setp.<eq|ne|gt>.s32 $p, t, <0|1>;",
    "<add|sub|mul>.<rn|rz|rn.ftz>.f32 $f, $f, #f;",
    "add.rn.f32 g, $f, #f; add.rn.f32 g, g, #f; <add|mul>.rn.f32 $f, g, #f;",
    "mul.rn.f32 g, $f, #f; add.rn.f32 $f, g, #f;",
    "<min|max>.f32 $f, $f, #f;",
    "fma.rn.f32 $f, $f, #f, #f;",
    "<neg|abs>.f32 g, $f; <add|mul>.rn.f32 $f, #f, g;",
    "<neg|abs>.f32 $f, $f;",
    "<add|mul>.rn.f16x2 $r, $r, $r;",
    "<add|sub|mul>.rn.f64 $D, $D, #D;",
    "fma.rn.f64 $D, $D, #D, #D;",
    "<neg|abs>.f64 $D, $D;",
    "cvt.rn.f32.<s32|u32> $f, $r;",
    "cvt.<rzi|rni>.s32.f32 $r, $f;",
    "cvt.f64.f32 $D, $f;",
    "cvt.rn.f32.f64 $f, $D;",
    "cvt.rn.f64.s32 $D, $r;",
]
# These take ptxas as long to compile as a whole small program, so few programs have them.
COSTLY = [
    "or.b32 t, #r, 1; shr.u32 t, t, <0|1|20>; max.s32 t, t, 1; <div|rem>.<s32|u32> $r, $r, t;",
    "shr.u64 w, $d, <0|33>; or.b64 w, w, 1; <div|rem>.u64 $d, $d, w;",
    "div.rn.f32 $f, $f, $f;",
    "sqrt.rn.f32 $f, $f;",
]
CLASSES_NEEDED = {text: {kind for _, kind in OPERAND.findall(text)} for text in BASIC + OPERATIONS + COSTLY}
LAST_INSTRUCTION = re.compile(r"[^; ][^;]*;$")


class Operations:
    """Draws from a part of the table, so that each program meets few operations often."""

    def __init__(self, body: Body) -> None:
        usable = [text for text in OPERATIONS if CLASSES_NEEDED[text] <= body.counts.keys()]
        self.templates = BASIC + body.rng.sample(usable, min(body.rng.choice([5, 15, 100]), len(usable)))
        self.templates += [text for text in COSTLY if body.chance(0.03) and CLASSES_NEEDED[text] <= body.counts.keys()]
        self.guarded_share = body.rng.choice([0, 0.1, 0.4])
        self.earlier: list[str] = []

    def __call__(self, body: Body, _place: Place) -> Line:
        if self.earlier and body.chance(0.08):
            return Line(body.rng.choice(self.earlier))
        template = body.rng.choice(self.templates)
        if "u" in body.counts and CLASSES_NEEDED[template] <= UNIFORM_TWINS.keys() and body.chance(0.3):
            template = as_uniform(template)
        if body.chance(self.guarded_share):
            body.features.add("guarded writes")
            template = LAST_INSTRUCTION.sub(r"@<!|>$p \g<0>", template)
        self.earlier.append(body.expand(template))
        return Line(self.earlier[-1])


def as_uniform(template: str) -> str:
    return OPERAND.sub(lambda found: str(found[1]) + UNIFORM_TWINS[found[2]], template)


def carry_chain(body: Body, _place: Place) -> Line:
    first, later = body.rng.choice([(["add"], ["addc"]), (["sub"], ["subc"]),
                                    (["add", "mad.lo", "mad.hi"], ["addc", "madc.lo", "madc.hi"])])
    names = [body.rng.choice(first)] + body.rng.choices(later, k=body.rng.choice([1, 1, 2, 4]))
    steps = []
    for index, name in enumerate(names):
        guard = "@<!|>$p " if index > 0 and body.chance(0.1) else ""
        carries_on = ".cc" if index + 1 < len(names) else ""
        steps.append(f"{guard}{name}{carries_on}.u32 $r, {'$r, ' if 'mad' in name else ''}#r, #r;")
        if carries_on and body.chance(0.2):
            steps.append(body.rng.choice(["", "@$p "]) + body.rng.choice(BASIC))
    body.features.add("carry chains")
    return Line(" ".join(steps))

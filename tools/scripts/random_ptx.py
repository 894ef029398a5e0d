"""Seeded random PTX kernels whose results depend on no thread order and on nothing undefined.

Each line of a body that ends in the REMOVABLE mark can be deleted without breaking that, which is all a reducer needs.
"""

import random
import re

REMOVABLE = " //-"
THREADS = 64
SLOT_BYTES = 64  # Each thread's own share of global scratch, shared and local memory.
FUEL = 24  # Backward branches that a thread may take.

# A register class: its PTX type and size in bytes. Class u starts equal in all threads.
CLASSES = {"r": ("b32", 4), "u": ("b32", 4), "h": ("b16", 2), "d": ("b64", 8), "f": ("f32", 4), "D": ("f64", 8),
           "p": ("pred", 0)}

# In a template <a|b> is a choice, $r a register of class r, #r a register or constant, and ~ a small count.
RELATION = "<eq|ne|lt|le|gt|ge>"
FLOAT_RELATION = "<eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan>"
OPERATIONS = [
    "<add|sub|mul.lo|mul.hi|min|max>.<s32|u32> $r, #r, #r;",
    "<add|sub>.s32 $r, $r, #r;",
    "<add|sub|mul.lo|min>.s32 $u, $u, #u;",
    "<and|xor|or>.b32 $u, $u, #u;",
    "<add|mul.lo|max>.s32 $r, $r, $u;",
    "<and|or|xor>.b32 $r, #r, #r;",
    "<not|brev|popc|clz|cnot|mov>.b32 $r, $r;",
    "<neg|abs|bfind>.s32 $r, $r;",
    "mov.b32 $r, #r;",
    "mov.b64 $d, #d;",
    "<mad.lo|mad.hi|sad>.<s32|u32> $r, #r, #r, #r;",
    "<shl.b32|shr.u32|shr.s32> $r, #r, ~;",
    "shf.<l|r>.<wrap|clamp>.b32 $r, #r, #r, ~;",
    "prmt.b32 $r, #r, #r, #r;",
    "lop3.b32 $r, #r, #r, #r, <0x96|0xe8|0xca|0x1b|0x80|0x3c|0x0f|0xfe>;",
    "bfe.<u32|s32> $r, $r, ~, ~;",
    "bfi.b32 $r, #r, #r, ~, ~;",
    "or.b32 t, #r, 1; shr.u32 t, t, <0|1|20>; max.s32 t, t, 1; <div|rem>.<s32|u32> $r, $r, t;",
    "<div|rem>.<s32|u32> $r, $r, <3|7|16|1000|641>;",
    "shl.b32 t, $r, <1|2|5|31>; <add|sub>.s32 $r, #r, t;",
    "<shr.u32|shr.s32> t, $r, <1|9|31>; add.s32 $r, t, #r;",
    "mul.lo.s32 t, $r, #r; <add|sub>.s32 $r, #r, t;",
    "<add|sub>.s32 t, #r, #r; <add|sub>.s32 t, #r, t; <add|sub>.s32 $r, t, #r;",
    "<and|or|xor>.b32 t, $r, #r; <and|or|xor>.b32 t, t, #r; <and|or|xor>.b32 $r, t, #r;",
    "and.b32 t, $r, <1|4|255|0x80000000>; setp.<eq|ne>.s32 $p, t, <0|1|4>;",
    "<add|sub|mul.lo|mul.hi|min|max>.<s16|u16> $h, #h, #h;",
    "<and|xor>.b16 $h, $h, #h;",
    "<shl.b16|shr.u16|shr.s16> $h, $h, ~;",
    "<add|sub|mul.lo|mul.hi|min|max>.<s64|u64> $d, #d, #d;",
    "add.s64 $d, $d, #d;",
    "<and|or|xor>.b64 $d, $d, #d;",
    "<neg.s64|abs.s64|not.b64|brev.b64> $d, $d;",
    "<shl.b64|shr.u64|shr.s64> $d, $d, ~;",
    "shr.u64 w, $d, <0|33>; or.b64 w, w, 1; <div|rem>.u64 $d, $d, w;",
    "mul.wide.<s32|u32> w, $r, #r; <add|sub>.s64 $d, #d, w;",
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
    "add.cc.u32 $r, #r, #r; addc.cc.u32 $r, #r, #r; addc.u32 $r, #r, #r;",
    "sub.cc.u32 $r, #r, #r; subc.cc.u32 $r, #r, #r; subc.u32 $r, #r, #r;",
    "mad.lo.cc.u32 $r, $r, #r, #r; madc.hi.cc.u32 $r, $r, #r, #r; addc.u32 $r, 0, #r;",
    "add.cc.u64 $d, #d, #d; addc.u64 $d, #d, #d;",
    f"setp.{RELATION}.<s32|u32> $p, #r, #r;",
    f"setp.{RELATION}.<s32|u32> $p, $u, #u;",
    f"setp.{RELATION}.<s64|u64> $p, #d, #d;",
    f"setp.{RELATION}.<s16|u16> $p, $h, #h;",
    f"setp.{RELATION}.<and|or|xor>.s32 $p, $r, #r, <!|>$p;",
    f"setp.{RELATION}.u32 q, $r, #r; <and|or|xor>.pred $p, q, $p;",
    f"setp.{FLOAT_RELATION}.f32 $p, $f, #f;",
    f"setp.{FLOAT_RELATION}.f64 q, $D, #D; not.pred q, q; <and|or>.pred $p, $p, q;",
    "<and|or|xor>.pred $p, $p, $p;",
    "<not|mov>.pred $p, $p;",
    "selp.b32 $r, #r, #r, $p;",
    "selp.b64 $d, #d, #d, $p;",
    "selp.f32 $f, #f, #f, $p;",
    "selp.b32 t, <0|1|5>, <0|1>, $p; setp.<eq|ne|gt>.s32 $p, t, <0|1>;",
    "<add|sub|mul>.<rn|rz|rn.ftz>.f32 $f, $f, #f;",
    "<min|max>.f32 $f, $f, #f;",
    "fma.rn.f32 $f, $f, #f, #f;",
    "<neg|abs>.f32 g, $f; <add|mul>.rn.f32 $f, #f, g;",
    "<neg|abs>.f32 $f, $f;",
    "div.rn.f32 $f, $f, $f;",
    "<add|sub|mul>.rn.f64 $D, $D, #D;",
    "fma.rn.f64 $D, $D, #D, #D;",
    "<neg|abs>.f64 $D, $D;",
    "cvt.rn.f32.<s32|u32> $f, $r;",
    "cvt.<rzi|rni>.s32.f32 $r, $f;",
    "cvt.f64.f32 $D, $f;",
    "cvt.rn.f32.f64 $f, $D;",
    "cvt.rn.f64.s32 $D, $r;",
    "and.b32 t, $r, 28; cvt.u64.u32 w, t; mov.u64 x, table; add.s64 w, w, x; ld.const.u32 $r, [w+<0|4|32>];",
    "and.b32 t, $r, 7; mul.wide.u32 w, t, 4; add.s64 w, w, input; ld.global.nc.u32 $r, [w+<0|8>];",
    "and.b32 t, $u, 3; mul.wide.u32 w, t, 8; add.s64 w, w, counters; red.global.add.u32 [w], $r;",
]
ACCESSES = [
    "ld{space}.<u32|s16|u16|s8|u8> $r, [{address}];",
    "st{space}.<u32|u16|u8> [{address}], $r;",
    "ld{space}.<u64|s32|u32> $d, [{address}];",
    "st{space}.u64 [{address}], $d;",
    "ld{space}.v2.u32 {{t, $r}}, [{address}]; add.s32 $r, t, $r;",
    "st{space}.v2.u32 [{address}], {{#r, #r}};",
    "st{space}.v4.u32 [{address}], {{$r, #r, $r, $u}};",
    "ld{space}.v4.u32 {{%r0, t, %r2, %r1}}, [{address}];",
    "st{space}.v2.u16 [{address}], {{$h, $h}};",
]
SPACES = {".global": "scratch", ".shared": "inShared", ".local": "inLocal", "": "anywhere"}
# These need every lane of the warp, or every thread of the block.
COLLECTIVES = [
    "shfl.sync.<bfly|down|idx>.b32 $r, $r, <1|5|16>, 31, -1;",
    "vote.sync.ballot.b32 $r, $p, -1;",
    "vote.sync.<any|all>.pred $p, $p, -1;",
    "redux.sync.<add.u32|max.s32|xor.b32> $r, $r, -1;",
    "vote.sync.ballot.b32 t, %p0, -1; bfind.u32 s, t; @%p0 shfl.sync.idx.b32 $r, $r, s, 31, t;",
    "and.b32 t, $r, 3; match.any.sync.b32 t, t, -1; redux.sync.add.u32 $r, $r, t;",
    f"mov.u32 s, %tid.x; xor.b32 s, s, 33; mov.u64 w, ours; mad.wide.u32 w, s, {SLOT_BYTES}, w; "
    "bar.sync 0; ld.shared.u32 $r, [w]; bar.sync 0;",
]
INTEGERS = [0, 0, 1, 1, 2, 3, 4, 7, 8, 16, 31, 32, 255, 256, 65535, -1, -1, -2, -128, 0x7fffffff, 0x80000000]
FLOATS = {"f": ["0f00000000", "0f80000000", "0f3f800000", "0fbf000000", "0f40490fdb", "0f00000001"],
          "D": ["0d0000000000000000", "0d3ff0000000000000", "0dc000000000000000", "0d400921fb54442d18"]}
PARAMETERS = ".param .b32 a, .param .align 8 .b8 b[16], .param .align 16 .b8 e[32]"
TEMPORARIES = ".reg .b32 s, t, fuel; .reg .b64 w, x; .reg .f32 g; .reg .f64 G; .reg .pred q;"


class Body:
    """The statements of one function."""

    def __init__(self, rng: random.Random, counts: dict[str, int], callees: list[str], is_kernel: bool) -> None:
        self.rng = rng
        self.counts = counts
        self.callees = callees
        self.is_kernel = is_kernel
        self.lines: list[str] = []
        self.labels = 0
        self.indirect_share = rng.choice([0, 0, 0.5])
        self.may_leave = not is_kernel or rng.random() < 0.3
        self.operations = rng.sample(OPERATIONS, rng.choice([8, 25, len(OPERATIONS)])) + OPERATIONS[:1]
        if not is_kernel:
            self.operations = [text for text in self.operations if "input" not in text and "counters" not in text]

    def register(self, kind: str) -> str:
        return f"%{kind}{self.rng.randrange(self.counts[kind])}"

    def source(self, kind: str) -> str:
        if self.rng.random() < 0.7:
            return self.register(kind)
        if kind in FLOATS:
            return self.rng.choice(FLOATS[kind])
        bits = 8 * CLASSES[kind][1]
        value = self.rng.choice(INTEGERS) if self.rng.random() < 0.7 else self.rng.getrandbits(bits)
        return hex((value << self.rng.choice([0, 0, 0, bits // 2])) % (1 << bits))

    def expand(self, template: str) -> str:
        text = re.sub(r"<([^>]*)>", lambda found: self.rng.choice(str(found[1]).split("|")), template)
        text = re.sub(r"([$#])(\w)", lambda found: (self.register if found[1] == "$" else self.source)(found[2]), text)
        if "~" in text and self.rng.random() < 0.4:
            return f"and.b32 s, {self.register('r')}, 63; " + text.replace("~", "s")
        return re.sub("~", lambda _: str(self.rng.choice([0, 1, 2, 5, 8, 15, 16, 24, 31, 32, 40])), text)

    def add(self, template: str) -> None:
        self.lines.append(self.expand(template) + REMOVABLE)

    def label(self) -> str:
        self.labels += 1
        return f"L{self.labels}"

    def place(self, label: str) -> None:
        self.lines.append(f"{label}:")

    def access(self) -> str:
        space, base = self.rng.choice(list(SPACES.items()))
        indexed = self.rng.random() < 0.4
        prefix = f"and.b32 t, $r, 16; cvt.u64.u32 w, t; add.s64 w, w, {base}; " if indexed else ""
        return prefix + self.rng.choice(ACCESSES).format(space=space, address=f"{'w' if indexed else base}+<0|16|32>")

    def call(self) -> str:
        """A function makes no more calls than the low bits of `a` say, and passes on a smaller number."""
        callee = self.rng.choice(self.callees)
        first = "st.param.b32 [A], #r;" if self.is_kernel else "st.param.b32 [A], deeper;"
        choice = prototype = ""
        if self.rng.random() < self.indirect_share:
            choice = (f"mov.u64 w, {callee}; mov.u64 x, {self.rng.choice(self.callees)}; selp.b64 w, w, x, $p; "
                      f"P: .callprototype (.param .b64 _) _ ({PARAMETERS}); ")
            callee, prototype = "w", ", P"
        call = ("{ .param .b32 A; .param .align 8 .b8 B[16]; .param .align 16 .b8 E[32]; .param .b64 C; "
                f"{choice}{first} st.param.b64 [B], $d; st.param.b16 [B+8], $h; st.param.b16 [B+10], $h; "
                "st.param.b32 [B+12], $r; st.param.b32 [E+20], #r; "
                f"call (C), {callee}, (A, B, E){prototype}; ld.param.b64 $d, [C]; }}")
        if self.is_kernel:
            return call
        skip = self.label()
        return f"setp.le.s32 q, calls, 0; @q bra {skip}; sub.s32 calls, calls, 1; {call} {skip}:"

    def simple(self) -> None:
        draw = self.rng.random()
        if draw < (0.03 if self.is_kernel else 0.08) and self.callees:
            return self.add(self.call())
        template = self.access() if draw < 0.15 and self.is_kernel else self.rng.choice(self.operations)
        guarded = template.count(";") == 1 and self.rng.random() < 0.15
        self.add("@<!|>$p " + template if guarded else template)

    def branch(self, label: str) -> None:
        test = self.rng.choice(["", f"setp.{RELATION}.s32 q, $r, $r; ", f"setp.{RELATION}.u32 q, $u, $u; "])
        self.add(f"{test}@<!|>{'q' if test else '$p'} bra {label};")

    def branch_back(self, label: str) -> None:
        self.add(f"sub.s32 fuel, fuel, 1; setp.gt.and.s32 q, fuel, 0, <!|>$p; @q bra {label};")

    def region(self, size: int, depth: int, exits: list[str], converged: bool) -> None:
        end = len(self.lines) + size
        while len(self.lines) < end:
            draw = self.rng.random()
            inner = self.rng.choice([1, 2, 4, max(size // 3, 1)])
            if draw < 0.04 and converged and not self.may_leave:
                self.add(self.rng.choice(COLLECTIVES))
            elif draw < 0.85 or depth == 0:
                self.simple()
            elif draw < 0.87 and exits:
                self.branch(self.rng.choice(exits))
            else:
                shape = self.rng.choice([self.choice, self.choice, self.loop, self.counted, self.tangle, self.switch])
                shape(inner, depth - 1, exits, converged)

    def choice(self, size: int, depth: int, exits: list[str], _converged: bool) -> None:
        otherwise, join = self.label(), self.label()
        self.branch(otherwise)
        self.region(size, depth, exits + [join], False)
        self.add(f"bra {join};")
        self.place(otherwise)
        self.region(self.rng.choice([0, size]), depth, exits, False)
        self.place(join)

    def loop(self, size: int, depth: int, exits: list[str], _converged: bool) -> None:
        head, latch, after = self.label(), self.label(), self.label()
        self.place(head)
        self.region(size + 1, depth, exits + [latch, after], False)
        self.place(latch)
        self.branch_back(head)
        self.place(after)

    def counted(self, size: int, depth: int, exits: list[str], converged: bool) -> None:
        head = self.label()
        self.lines.append(f".reg .b32 n{head}; mov.b32 n{head}, 0;")
        self.place(head)
        self.add(f"add.s32 $r, $r, n{head};")
        self.region(size, depth, exits, converged)
        self.add(f"add.s32 n{head}, n{head}, 1; setp.lt.u32 q, n{head}, <2|3>; @q bra {head};")

    def tangle(self, size: int, depth: int, exits: list[str], _converged: bool) -> None:
        """A loop with two entries."""
        first, second = self.label(), self.label()
        self.branch(second)
        for label in (first, second):
            self.place(label)
            self.region(size, depth, exits, False)
        self.branch_back(first)

    def switch(self, size: int, depth: int, exits: list[str], _converged: bool) -> None:
        table, join = self.label(), self.label()
        cases = [self.label() for _ in range(3)]
        self.lines.append(f"{table}: .branchtargets {', '.join(cases + [self.rng.choice(cases + [join])])};")
        self.add(f"and.b32 t, $<r|u>, 3; brx.idx t, {table};")
        for case in cases:
            self.place(case)
            self.region(size, depth, exits, False)
            if self.rng.random() < 0.7:
                self.add(f"bra {join};")
        self.place(join)

    def fill(self, size: int) -> list[str]:
        self.region(size, 3, ["DONE"] if self.may_leave else [], self.is_kernel)
        return [f"mov.b32 fuel, {FUEL};", *self.lines, "DONE:"]

    def declarations(self) -> list[str]:
        return [TEMPORARIES] + [f".reg .{CLASSES[kind][0]} %{kind}<{count}>;" for kind, count in self.counts.items()]

    def each_register(self) -> list[tuple[str, str]]:
        return [(kind, f"%{kind}{index}") for kind, count in self.counts.items() for index in range(count)]


def initialise(kind: str, register: str) -> str:
    """Derives a register from t and w."""
    return {"r": f"mov.b32 {register}, t;", "u": f"mov.b32 {register}, t;", "h": f"cvt.u16.u32 {register}, t;",
            "d": f"mov.b64 {register}, w;", "f": f"cvt.rn.f32.s16 {register}, t;",
            "D": f"cvt.rn.f64.s32 {register}, t;", "p": f"setp.lt.s32 {register}, t, 0;"}[kind]


def as_bits(kind: str, register: str) -> str:
    """Leaves a register's value in w. A NaN's payload may depend on the order of operands, so it is dropped."""
    return {"r": f"cvt.u64.u32 w, {register};", "u": f"cvt.u64.u32 w, {register};", "h": f"cvt.u64.u16 w, {register};",
            "d": f"mov.b64 w, {register};", "p": f"selp.b64 w, 1, 0, {register};",
            "f": f"max.f32 g, {register}, 0fff800000; mov.b32 t, g; cvt.u64.u32 w, t;",
            "D": f"setp.nan.f64 q, {register}, {register}; mov.b64 w, {register}; @q mov.b64 w, 1;"}[kind]


def declaration(name: str) -> str:
    return f".func (.param .b64 c) {name}({PARAMETERS})"


def device_function(rng: random.Random, name: str, callees: list[str]) -> str:
    body = Body(rng, {kind: rng.choice([3, 3, 8]) for kind in CLASSES}, callees, False)
    lines = body.declarations() + [
        "ld.param.b64 w, [b]; ld.param.b32 t, [a]; ld.param.b32 s, [b+8];",
        ".reg .b32 calls, deeper; and.b32 calls, t, 3; min.s32 calls, calls, 2; sub.s32 deeper, calls, 1;",
        "ld.param.b32 fuel, [e+20]; add.s32 t, t, fuel;"]
    for kind, register in body.each_register():
        lines.append("mad.lo.s32 t, t, 0x2545f491, s; " + initialise(kind, register))
    lines += body.fill(rng.choice([4, 20])) + ["ld.param.u32 x, [b+12];"]
    lines += [as_bits(*each) + " mad.lo.s64 x, x, 3, w;" + REMOVABLE for each in body.each_register()]
    return "\n".join([declaration(name), "{", *lines, "st.param.b64 [c], x; ret;", "}"])


def kernel(rng: random.Random, name: str, callees: list[str]) -> str:
    counts = {"r": rng.choice([4, 8, 30]), "u": 3, "h": 2, "d": rng.choice([2, 6]), "f": 3, "D": 2,
              "p": rng.choice([2, 4, 10])}
    body = Body(rng, counts, callees, True)
    registers = body.each_register()
    stride = 8 * len(registers)
    lines = body.declarations() + [
        f".local .align 16 .b8 mine[{SLOT_BYTES}]; .shared .align 16 .b8 ours[{SLOT_BYTES * THREADS}];",
        ".reg .b64 input, output, scratch, counters, inShared, inLocal, anywhere; mov.u32 s, %tid.x;",
        f"ld.param.u64 input, [in]; mad.wide.u32 input, s, {stride}, input;",
        f"ld.param.u64 output, [out]; mad.wide.u32 output, s, {stride}, output; ld.param.u64 counters, [sums];",
        f"ld.param.u64 scratch, [memory]; mad.wide.u32 scratch, s, {SLOT_BYTES}, scratch;",
        f"mov.u64 inShared, ours; mad.wide.u32 inShared, s, {SLOT_BYTES}, inShared; mov.u64 inLocal, mine;",
        body.expand("cvta.<shared.u64 anywhere, inShared|local.u64 anywhere, inLocal|global.u64 anywhere, scratch>;"),
    ]
    lines += [f"st.{space}.v4.u32 [{base}+{offset}], {{s, 1, 2, s}};"
              for space, base in (("shared", "inShared"), ("local", "inLocal")) for offset in range(0, SLOT_BYTES, 16)]
    for index, (kind, register) in enumerate(registers):
        load = (f"ld.param.u32 t, [seed]; mul.lo.s32 t, t, {2 * index + 1};" if kind == "u" else
                f"ld.global.u64 w, [input+{8 * index}]; cvt.u32.u64 t, w;")
        lines.append(f"{load} {initialise(kind, register)}")
    lines += body.fill(rng.choice([15, 40, 120]))
    lines += [f"{as_bits(*each)} st.global.u64 [output+{8 * index}], w;{REMOVABLE}"
              for index, each in enumerate(registers)]
    words = THREADS * len(registers)
    launch = (f"// launch: {name} grid=(1,1,1) block=({THREADS},1,1) smem=0 args: u64[{words}] u64[{words}]=0 "
              f"u8[{SLOT_BYTES * THREADS}] u32[8]=0 u32:{rng.getrandbits(32)}")
    header = (f".visible .entry {name}(.param .u64 in, .param .u64 out, .param .u64 memory, .param .u64 sums, "
              ".param .u32 seed)")
    return "\n".join([launch, header, "{", *lines, "ret;", "}"])


def program(seed: int) -> str:
    """Kernel k<seed>, with its launch line and the functions that it calls."""
    rng = random.Random(seed)
    callees = [f"f{seed}_{index}" for index in range(rng.choice([0, 0, 1, 3]))]
    recursive = rng.random() < 0.5
    parts = [declaration(name) + ";" for name in callees]
    parts += [device_function(rng, name, callees if recursive else callees[:index])
              for index, name in enumerate(callees)]
    return "\n".join(parts + [kernel(rng, f"k{seed}", callees)]) + "\n"


def module(programs: list[str]) -> str:
    table = ", ".join(str(index * 0x9e3779b1 % (1 << 32)) for index in range(16))
    return f".version 8.8\n.target sm_90\n.address_size 64\n.const .u32 table[16] = {{{table}}};\n" + "".join(programs)

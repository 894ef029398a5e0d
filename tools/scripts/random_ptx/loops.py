"""Counted loops over arrays. A loop's numbers are drawn freely, even to wrap around, and it is kept if it ends soon."""

import operator
from dataclasses import dataclass, replace

from . import memory
from .body import Body, Line, Place, View

MOST_REPEATS = 70
TESTS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge, "ne": operator.ne,
         "eq": operator.eq}
SWAPPED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "ne": "ne", "eq": "eq"}
NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "ne": "eq", "eq": "ne"}


def wrap(value: int, bits: int, signed: bool) -> int:
    half = 1 << bits - 1 if signed else 0
    return (value + half) % (1 << bits) - half


@dataclass(frozen=True)
class Count:
    """Start, bound and step are each a + b * n, for an n from 0 to `spread` that is known only at run time."""
    bits: int
    signed: bool
    relation: str
    start: tuple[int, int]
    bound: tuple[int, int]
    step: tuple[int, int]
    spread: int
    form: str  # Where the test is: top, both, bottom, or late, which tests the value from before the step.

    def values(self, n: int, most: int) -> list[int] | None:
        """The counter in each trip, unless there are too many."""
        value, bound, step = (wrap(a + b * n, self.bits, self.signed) for a, b in (self.start, self.bound, self.step))
        seen: list[int] = []
        goes_on = self.form in ("bottom", "late") or TESTS[self.relation](value, bound)
        while goes_on:
            if len(seen) == most:
                return None
            seen.append(value)
            value = wrap(value + step, self.bits, self.signed)
            goes_on = TESTS[self.relation](seen[-1] if self.form == "late" else value, bound)
        return seen


def draw_count(body: Body, most: int) -> Count:
    pick = body.rng.choice
    bits = pick([32, 32, 32, 32, 32, 64, 16])
    step = pick([1, 1, 1, 1, -1, -1, 2, -2, 3, 4, -4, 7, 32, 1 << bits - 4, -(1 << bits - 3) - 1])
    spread = pick([0, 0, 0, 3, 7, 15])
    trips = pick([0, 1, 1, 2, 9] if spread else [0, 1, 2, 3, 4, 4, 5, 7, 8, 8, 9, 12, 16, 17, 33, 64])
    edge = pick([0, 0, 0, 0, 1 << bits - 1, 1 << bits - 1, 1 << bits // 2, body.rng.getrandbits(bits)])
    edge += pick([0, 0, 0, 0, -1, -1, 1, -2, -step, -3 * step])
    varies = pick(["bound", "bound", "start", "both", "step"]) if spread else ""
    start = pick([edge, edge, edge - trips * step, edge - (trips + spread) * step])
    bound = start + trips * step + pick([0, 0, 0, -1, 1]) + (min(spread, most) * step if varies == "step" else 0)
    usual = ["lt", "lt", "le", "ne"] if step > 0 else ["gt", "gt", "ge", "ne"]
    return Count(bits, body.chance(0.5), pick(usual if body.chance(0.85) else list(TESTS)),
                 (start, {"start": -step, "both": 1}.get(varies, 0)),
                 (bound, {"bound": pick([step, 1]), "both": step + 1}.get(varies, 0)),
                 (step, step if varies == "step" else 0), spread,
                 pick(["top", "both", "both", "bottom", "bottom", "late"]))


class CountedLoop:
    def __init__(self, body: Body, place: Place) -> None:
        most = max(MOST_REPEATS // place.repeats, 2)
        while True:
            self.count = draw_count(body, most)
            runs = [self.count.values(n, most) for n in range(self.count.spread + 1)]
            if None not in runs:
                break
        self.body = body
        self.trips = max(len(run or []) for run in runs)
        self.values = {value for run in runs for value in run or []} or {0}
        self.group = body.group()
        self.type = f"b{self.count.bits}"
        self.counter = body.variable(self.type)
        self.uniform = self.count.spread == 0 or (body.threads_per_block > 0 and body.chance(0.5))
        self.pointers: list[tuple[View, str, int, int]] = []

    def tie(self, template: str) -> None:
        self.body.tie(template, self.group)

    def operand(self, term: tuple[int, int], n: str) -> str:
        bits = self.count.bits
        constant, factor = (hex(each % (1 << bits)) for each in term)
        if self.body.threads_per_block and self.body.chance(0.12):
            hidden = self.body.variable(self.type)
            self.tie(f"cvt.u{bits}.u64 {hidden}, zero; add.s{bits} {hidden}, {hidden}, {constant};")
            constant = hidden
        if term[1] == 0:
            return constant
        result = self.body.variable(self.type)
        self.tie(f"add.s{bits} {result}, {n}, {constant};" if term[1] == 1 else
                 f"mad.lo.s{bits} {result}, {n}, {factor}, {constant};")
        return result

    def branch(self, value: str, bound: str, label: str, goes_on: bool) -> str:
        relation, negates = self.count.relation, self.body.chance(0.3)
        relation = relation if goes_on != negates else NEGATED[relation]
        if self.body.chance(0.25):
            relation, value, bound = SWAPPED[relation], bound, value
        kind = f"{'s' if self.count.signed else 'u'}{self.count.bits}"
        return f"setp.{relation}.{kind} q, {value}, {bound}; @{'!' * negates}q bra {label};"

    def as_word(self) -> str:
        return f"cvt.{self.body.rng.choice('su')}32.{self.body.rng.choice('su')}{self.count.bits} t, {self.counter}; " \
            if self.count.bits != 32 else f"mov.b32 t, {self.counter}; "

    def element(self, view: View, width: int) -> tuple[str, str]:
        """Code that points a register at an element that depends on the counter and has another behind it."""
        bits, signed, room = self.count.bits, self.body.chance(0.5), view.size // width - 1
        values = [wrap(value, bits, signed) for value in self.values]
        lowest = min(values)
        if max(values) - lowest < room and view.bits == 64 and self.body.chance(0.7):
            sign = "s" if signed else "u"
            scale = (f"mul.wide.{sign}32 w, {self.counter}, {width};" if bits == 32 and self.body.chance(0.6) else
                     f"cvt.{sign}64.{sign}{bits} w, {self.counter}; shl.b64 w, w, {width.bit_length() - 1};")
            bias = f" add.s64 x, x, {-lowest * width % (1 << 64):#x};" if lowest else ""
            return f"{scale} add.s64 x, {view.base}, w;{bias} ", "x"
        code, pointer = memory.scaled(view, width)
        # The counter may wrap while its distance from another value does not.
        for turn in (True, False):
            values = [wrap(value, 32, turn) for value in self.values]
            if bits >= 32 and max(values) - min(values) < room:
                index = self.body.rng.choice([f"add.s32 t, t, {-min(values) % (1 << 32):#x}; ",
                                              f"sub.s32 t, {max(values) % (1 << 32):#x}, t; "])
                return self.as_word() + index + code, pointer
        return f"{self.as_word()}and.b32 t, t, {(room + 1) // 2 - 1}; {code}", pointer

    def use(self) -> Line:
        body = self.body
        views = [view for view in body.views if view.indexed or self.count.spread == 0]
        if not views or body.chance(0.35):
            return Line(self.as_word() + body.rng.choice([
                "mad.lo.s32 $r, t, #r, $r;", "mul.lo.s32 t, t, <3|12|-1>; add.s32 t, t, #r; xor.b32 $r, t, $r;",
                "mad.lo.s32 %r0, %r0, 3, t;", "setp.<lt|eq|ge>.<s32|u32> $p, t, <0|2|5>;",
                "add.s32 t, t, <0|1|-2>; mul.wide.<s32|u32> w, t, <4|12|-8>; add.s64 w, w, <0|0x7fffffff0>; "
                "mov.b64 {s, t}, w; add.s32 s, s, t; mad.lo.s32 $r, $r, 3, s;"]), (self.group,))
        if self.pointers and body.chance(0.6):
            view, pointer, width, _ = body.rng.choice(self.pointers)
            code = ""
        else:
            view = body.rng.choice(views)
            width = min(memory.width_for(body, view), view.size // 2)
            code, pointer = self.element(view, width)
        here, behind = f"[{pointer}]", f"[{pointer}+{width}]"
        if width == 4 and body.chance(0.6):
            here, behind = body.rng.choice([(here, behind), (here, here), (behind, here)])
            code += f"ld{view.space}.u32 t, {here}; " + (
                f"add.s32 t, t, #r; st{view.space}.u32 {behind}, t;" if view.writable and body.chance(0.5) else
                "mad.lo.s32 %r1, %r1, 5, t;")
        else:
            code += memory.access(body, view, body.rng.choice([here, behind]), width, body.chance(0.5))
        body.features.add("loops over arrays")
        return Line(code, (self.group, *view.needs))

    def start_pointers(self) -> None:
        for view in self.body.views:
            width = min(memory.width_for(self.body, view), 8)
            stride = width * self.body.rng.choice([1, 1, 1, 2, -1])
            span = abs(stride) * max(self.trips - 1, 0)
            if span + 2 * width <= view.size and self.body.chance(0.4):
                pointer = self.body.variable(f"b{view.bits}")
                self.body.tie(f"add.s{view.bits} {pointer}, {view.base}, {span if stride < 0 else 0};", self.group,
                              *view.needs)
                self.pointers.append((view, pointer, width, stride))

    def emit(self, place: Place, size: int) -> None:
        body, count, counter = self.body, self.count, self.counter
        head, latch, after, n = body.label(), body.label(), body.label(), body.variable(self.type)
        if count.spread:
            source = "ld.param.u32 t, [words+<0|4|8|12>]; and.b32 t, t" if self.uniform else "and.b32 t, $r"
            self.tie(f"{source}, {count.spread}; cvt.u{count.bits}.u32 {n}, t;")
        start, bound, step = (self.operand(term, n) for term in (count.start, count.bound, count.step))
        self.tie(f"mov.{self.type} {counter}, {start};")
        self.start_pointers()
        if count.form == "both":
            self.tie(self.branch(counter, bound, after, False))
        body.put(head)
        if count.form == "top":
            self.tie(self.branch(counter, bound, after, False))
        inner = place.split(latch, after) if body.chance(0.3) else place if self.uniform else place.split()
        inner = replace(inner.repeated(self.trips), counter_use=self.use, depth=body.rng.choice([0, inner.depth]))
        first = self.use()
        body.add(first.template, *first.needs)
        body.region(inner, body.rng.choice([0, size, size]))
        body.put(latch)
        for view, pointer, _, stride in self.pointers:
            body.tie(f"add.s{view.bits} {pointer}, {pointer}, {stride};", self.group, *view.needs)
        tested = counter
        if count.form == "late":
            tested = body.variable(self.type)
            self.tie(f"mov.{self.type} {tested}, {counter};")
        self.tie(f"add.s{count.bits} {counter}, {counter}, {step};")
        if body.chance(0.1):
            self.tie('.pragma "nounroll";')
        self.tie(f"bra {head};" if count.form == "top" else self.branch(tested, bound, head, True))
        body.put(after)
        if body.chance(0.4):
            body.add(self.as_word() + "add.s32 $r, $r, t;", self.group)


def counted_loop(body: Body, place: Place, size: int) -> None:
    loop = CountedLoop(body, place)
    loop.emit(place, size)
    body.features.add("loops with run-time counts" if loop.count.spread else "loops with constant counts")

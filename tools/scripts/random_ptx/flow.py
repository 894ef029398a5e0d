"""Branches, loops that end when their fuel does, irreducible cycles, switches and equal tails."""

from dataclasses import replace

from . import lanes
from .body import RELATION, Body, Place
from .operations import as_uniform

FUEL = 10  # Backward branches that a thread may take, outside counted loops.
FUELLED_TRIPS = 3


def branch_back(body: Body, label: str) -> None:
    body.add(f"sub.s32 fuel, fuel, 1; setp.gt.and.s32 q, fuel, 0, <!|>$p; @q bra {label};")


def arms(body: Body, place: Place, size: int, labels: list[str], join: str, falls_through: float) -> None:
    """A region behind each label. They may all end in the same statements, or nearly so."""
    tail = [body.statement(place) for _ in range(body.rng.choice([0, 0, 1, 3]))]
    tail = [replace(line, template=body.expand(line.template)) if body.chance(0.8) else line for line in tail]
    if tail:
        body.features.add("equal tails")
    for label in labels:
        body.put(label)
        body.region(place, body.rng.choice([0, 1, size]) if tail or label != labels[0] else size)
        for line in tail:
            body.add(line.template, *line.needs)
        if label != labels[-1] and not body.chance(falls_through):
            body.add(f"bra {join};")
    body.put(join)


def choice(body: Body, place: Place, size: int) -> None:
    first, second, join = body.label(), body.label(), body.label()
    for _ in range(body.rng.choice([1, 1, 1, 2])):
        body.add(f"{body.condition()} bra {body.rng.choice([second, second, second, join])};")
    arms(body, place.split(join), size, [first, second], join, 0)


def uniform_choice(body: Body, place: Place, size: int) -> None:
    """The whole block goes one way, so the mask still holds."""
    first, second, join = body.label(), body.label(), body.label()
    body.add(f"ld.param.u32 t, [words+<0|4|8>]; mov.u32 s, <%ctaid.x|1|0x40000000>; xor.b32 t, t, s; "
             f"and.b32 t, t, <1|3|0x40000000>; setp.<eq|ne>.s32 q, t, 0; @q bra {second};")
    arms(body, place, size, [first, second], join, 0)


def partly_defined(body: Body, place: Place, size: int) -> None:
    """A value that only some lanes write, and only those read."""
    group, test, value = body.group(), body.variable("pred"), body.variable("b32")
    body.tie(f"setp.{RELATION}.s32 {test}, $r, $r; @{test} <add.s32|mul.lo.s32> {value}, $r, #r;", group)
    body.region(place, size)
    body.tie(body.rng.choice([f"@{test} xor.b32 $r, $r, {value};", f"selp.b32 $r, {value}, #r, {test};"]), group)


def loop(body: Body, place: Place, size: int) -> None:
    head, latch, after = body.label(), body.label(), body.label()
    body.put(head)
    body.region(place.split(latch, after).repeated(FUELLED_TRIPS), size + 1)
    if body.chance(0.2):
        branch_back(body, head)
        body.region(place.split(after).repeated(FUELLED_TRIPS), 1)
    body.put(latch)
    branch_back(body, head)
    body.put(after)


def uniform_counter_loop(body: Body, place: Place, size: int) -> None:
    """Lanes leave at different counts of a value that those inside agree on, and read it afterwards."""
    head, group, count = body.label(), body.group(), body.variable("b32")
    body.tie(f"<mov.b32 {count}, 0|ld.param.u32 {count}, [words]>;", group)
    body.put(head)
    body.tie(f"add.s32 {count}, {count}, <1|3>;", group)
    body.add(f"and.b32 t, {count}, 60; cvt.u64.u32 w, t; mov.u64 x, table; add.s64 w, w, x; ld.const.u32 t, [w]; "
             "add.s32 $r, $r, t;" if body.chance(0.4) else f"mul.lo.s32 t, {count}, 5; add.s32 $r, $r, t;", group)
    if "u" in body.counts:
        body.add(as_uniform(f"add.s32 $r, $r, {count}; setp.{RELATION}.s32 $p, $r, #r;"), group)
    body.region(place.split().repeated(4), size)
    body.tie(f"xor.b32 t, {count}, id; and.b32 t, t, 3; setp.ne.s32 q, t, 0; @q bra {head};", group)
    body.add(f"<add.s32|xor.b32> $r, $r, {count};", group)
    body.features.add("uniform values in divergent loops")


def tangle(body: Body, place: Place, size: int) -> None:
    """A cycle with several entries."""
    labels = [body.label() for _ in range(body.rng.choice([2, 2, 3]))]
    for label in labels[1:]:
        body.add(f"{body.condition()} bra {label};")
    for index, label in enumerate(labels):
        body.put(label)
        body.region(place.split(*labels[index + 1:]).repeated(FUELLED_TRIPS), size)
        if index > 0:
            branch_back(body, labels[body.rng.randrange(index)])
    body.features.add("irreducible flow")


def jump_table(body: Body, place: Place, size: int) -> None:
    table, join = body.label(), body.label()
    cases = [body.label() for _ in range(3)]
    body.add(f"{table}: .branchtargets {', '.join(cases + [body.rng.choice(cases + [join])])}; "
             f"and.b32 t, {body.index()}, 3; brx.idx t, {table};")
    arms(body, place.split(), size, cases, join, 0.3)
    body.features.add("jump tables")


def compare_in_turn(body: Body, test: str, cases: list[tuple[int, str]], default: str, group: int) -> None:
    """Tests one by one, or halves the cases first as nvcc does. `test` lacks a relation and a constant."""
    if len(cases) > 3 and body.chance(0.4):
        upper, middle = body.label(), len(cases) // 2
        body.add(test.format("gt", cases[middle - 1][0]) + f" @q bra {upper};", group)
        compare_in_turn(body, test, cases[:middle], default, group)
        body.put(upper)
        return compare_in_turn(body, test, cases[middle:], default, group)
    for value, label in cases:
        if body.chance(0.15):
            following = body.label()
            body.add(test.format("ne", value) + f" @q bra {following}; bra {label}; {following}:", group)
        else:
            body.add(test.format("eq" if body.chance(0.95) else "lt", value) + f" @q bra {label};", group)
        if body.chance(0.04):
            body.add("add.s32 $r, $r, 1;")
    return body.add(f"bra {default};")


def comparison_chain(body: Body, place: Place, size: int) -> None:
    kind = body.rng.choice(["s32", "s32", "s32", "u32", "s64", "u16"])
    bits = int(kind[1:])
    lowest, spread = body.rng.choice([0, 0, 1, -4, 100, (1 << bits - 1) - 5]), body.rng.choice([1, 1, 1, 2, 1000])
    count, group, key = body.rng.choice([3, 4, 5, 6, 9, 13]), body.group(), body.variable(f"b{bits}")
    body.tie(f"and.b32 t, ${'<r|r|u>' if 'u' in body.counts else 'r'}, {7 if count < 7 else 15}; "
             f"cvt.u{bits}.u32 {key}, t; "
             f"mad.lo.s{bits} {key}, {key}, {spread}, {(lowest - spread) % (1 << bits):#x};", group)
    values = [(lowest + spread * index) % (1 << bits) for index in range(count + 1) if body.chance(0.9)]
    values += values[:body.rng.choice([0, 0, 0, 1])]
    if body.chance(0.2):
        body.rng.shuffle(values)
    labels, join = [body.label() for _ in range(min(count, body.rng.choice([3, 6, 9])))], body.label()
    cases = [(value, labels[index] if index < len(labels) else body.rng.choice(labels + [join]))
             for index, value in enumerate(values)]
    compare_in_turn(body, f"setp.{{}}.{kind} q, {key}, {{:#x}};", cases, body.rng.choice([join, labels[-1]]), group)
    if body.chance(0.5):
        result = body.register("r")
        for label in labels:
            body.put(label)
            body.add(f"mov.b32 {result}, {body.rng.randrange(-9, 300)}; bra {join};")
        body.put(join)
    else:
        arms(body, place.split(), min(size, 3), labels, join, 0.2)
    body.features.add("comparison chains")


SHAPES = [choice, partly_defined, loop, tangle, jump_table, comparison_chain, lanes.masked_choice, lanes.masked_loop]
KERNEL_SHAPES = [uniform_choice, uniform_counter_loop]

"""What lanes do together: warp operations under masks that are computed as the warp splits, barriers and locks."""

from dataclasses import replace

from .body import Body, Line, Mask, Place

# The buffer `sums` starts as zeros, and has sixteen words for each of these. They are its offsets.
COUNTERS, LOCKS, GUARDED, TURNS, PASSED_ON, SUMS_BYTES = range(0, 6 * 64, 64)
MOST_LOCKED_REPEATS = 3

MASKED = [
    "vote.sync.ballot.b32 $r, <!|>$p, {0};",
    "vote.sync.<any|all|uni>.pred $p, $p, {0};",
    "redux.sync.<add.u32|max.s32|xor.b32> $r, $r, {0};",
    "and.b32 t, $r, 3; match.any.sync.b32 $r, t, {0};",
    "bfind.u32 s, {0}; shfl.sync.idx.b32 $r, $r, s, 31, {0};",
    "mov.u32 s, %laneid; xor.b32 t, s, 2; shr.u32 t, {0}, t; and.b32 t, t, 1; shl.b32 t, t, 1; "
    "shfl.sync.bfly.b32 $r, $r, t, 31, {0};",
    "bar.warp.sync {0};",
]
WHOLE = [
    "shfl.sync.<bfly|down|idx>.b32 $r, $r, <1|5|16>, <31|31|0x181f>, -1;",
    "shfl.sync.up.b32 t|q, $r, <1|4>, 0, -1; @q add.s32 $r, $r, t;",
    "and.b32 s, $r, 31; shfl.sync.idx.b32 $r, $r, s, 31, -1;",
    "vote.sync.ballot.b32 t, %p0, -1; bfind.u32 s, t; @%p0 shfl.sync.idx.b32 $r, $r, s, 31, t;",
]


def warp_operation(body: Body, place: Place) -> Line | None:
    if place.mask is None:
        return None
    if not place.mask.whole_block:
        body.features.add("warp operations under divergence")
    template = body.rng.choice(MASKED + WHOLE * place.mask.whole_block)
    return Line(template.format(place.mask.operand), place.mask.needs)


def exchange(body: Body, place: Place) -> Line | None:
    """Reads or writes another thread's slot, between two barriers."""
    views = [view for view in body.views if view.stride]
    if place.mask is None or not place.mask.whole_block or not views:
        return None
    view = body.rng.choice(views)
    barrier, flip = body.rng.choice([("bar.sync 0;", body.threads_per_block // 2 + 1), ("bar.warp.sync -1;", 5),
                                     ("bar.red.popc.u32 $r, 1, $p;", 1)])
    pointer, scale = ("s", "lo") if view.bits == 32 else ("x", "wide")
    touch = body.rng.choice([f"ld{view.space}.u32 $r, [{pointer}+<0|4|8>];",
                             f"st{view.space}.u32 [{pointer}+<0|4|8>], #r;"])
    body.features.add("barriers")
    return Line(f"xor.b32 t, id, {flip}; sub.s32 t, t, id; mad.{scale}.s32 {pointer}, t, {view.stride}, {view.base}; "
                f"{barrier} {touch} {barrier}", view.needs)


def shared_sum(body: Body, _place: Place) -> Line:
    """Which lanes are active is up to the compiler and the machine; what they add up to is not."""
    address = f"ld.param.u64 w, [sums]; add.s64 w, w, {COUNTERS};"
    return Line(body.rng.choice([
        f"{address} red.global.add.u32 [w+<0|4>], #r;",
        f"{address} atom.global.max.s32 t, [w+8], $r;",
        f"{address} and.b32 t, $r, 3; mad.wide.u32 w, t, 4, w; red.global.add.u32 [w+16], $r;",
        f"{address} activemask.b32 s; redux.sync.add.u32 t, $r, s; bfind.u32 s, s; "
        "{ .reg .b32 me; mov.u32 me, %laneid; setp.eq.s32 q, me, s; } @q red.global.add.u32 [w+12], t;"]))


def narrow(body: Body, outer: Mask, test: str, needs: tuple[int, ...], name: str = "") -> Mask:
    """The lanes of `outer` for which `test`, a predicate, holds."""
    name = name or body.variable("b32")
    body.tie(f"vote.sync.ballot.b32 t, {test}, {outer.operand}; and.b32 {name}, t, {outer.operand};", *needs)
    return Mask(name, needs)


def masked_choice(body: Body, place: Place, size: int) -> None:
    if place.mask is None:
        return
    outer, needs = place.mask, (body.group(), *place.mask.needs)
    if body.chance(0.2):
        peers = Mask(body.variable("b32"), needs)
        body.tie(f"and.b32 t, $r, <1|3>; match.any.sync.b32 {peers.operand}, t, {outer.operand};", *needs)
        return masked_region(body, replace(place, mask=peers), size)
    otherwise, join, test = body.label(), body.label(), body.variable("pred")
    body.tie(f"<and.b32 t, $r, 1|and.b32 t, $r, 7|mov.u32 t, %laneid|selp.b32 t, 0, 9, $p>; "
             f"setp.lt.u32 {test}, t, <1|1|5>;", *needs)
    first, second = narrow(body, outer, test, needs), Mask(body.variable("b32"), needs)
    body.tie(f"xor.b32 {second.operand}, {first.operand}, {outer.operand}; @!{test} bra {otherwise};", *needs)
    # Lanes may meet at two instructions of the same kind.
    meeting = body.expand(body.rng.choice(MASKED).format(outer.operand)) if body.chance(0.25) else ""
    for mask in (first, second):
        masked_region(body, replace(place, mask=mask), body.rng.choice([0, size]))
        if meeting:
            body.tie(meeting, *needs)
        if mask is first:
            body.tie(f"bra {join};", *needs)
            body.put(otherwise)
    return body.put(join)


def masked_region(body: Body, place: Place, size: int) -> None:
    body.region(place, size)
    if body.chance(0.8) and (line := warp_operation(body, place)):
        body.add(line.template, *line.needs)


def masked_loop(body: Body, place: Place, size: int) -> None:
    """In each trip, the lanes that go on vote on their next mask."""
    if place.mask is None:
        return
    head, left = body.label(), body.variable("b32")
    mask = Mask(body.variable("b32"), (body.group(), *place.mask.needs))
    body.tie(f"mov.b32 {mask.operand}, {place.mask.operand}; and.b32 {left}, $r, 3;", *mask.needs)
    body.put(head)
    masked_region(body, replace(place.repeated(4), mask=mask), size)
    body.tie(f"sub.s32 {left}, {left}, 1; setp.ge.s32 q, {left}, 0;", *mask.needs)
    narrow(body, mask, "q", mask.needs, mask.operand)
    body.tie(f"@q bra {head};", *mask.needs)


def critical_section(body: Body, place: Place, size: int) -> None:
    body.region(Place(min(place.depth, 1), repeats=4 * (MOST_LOCKED_REPEATS + 1)), min(size, 4))


def spin_lock(body: Body, place: Place, size: int) -> None:
    """Lanes of one warp contend for a lock, and add to the word that it guards."""
    if place.repeats > MOST_LOCKED_REPEATS:
        return
    group, words, value = body.group(), body.variable("b64"), body.variable("b32")
    retry, skip = body.label(), body.label()
    lock = f"[{words}+{LOCKS}]"
    take, give = body.rng.choice([
        (f"atom.acquire.gpu.global.cas.b32 t, {lock}, 0, 1;", f"st.release.gpu.global.u32 {lock}, 0;"),
        (f"atom.global.cas.b32 t, {lock}, 0, 1; membar.gl;", f"membar.gl; atom.global.exch.b32 t, {lock}, 0;"),
        (f"atom.exch.b32 t, {lock}, 1; fence.acq_rel.gpu;", f"fence.acq_rel.gpu; st.volatile.u32 {lock}, 0;")])
    body.tie(f"shr.u32 t, id, 2; ld.param.u64 w, [sums]; mad.wide.u32 {words}, t, 4, w;", group)
    body.put(retry)
    releases_inside = body.chance(0.4)
    waiting = body.variable("pred")
    body.tie(f"{take} setp.ne.s32 {waiting}, t, 0; @{waiting} bra {skip if releases_inside else retry};", group)
    body.tie(f"ld.global.u32 {value}, [{words}+{GUARDED}];", group)
    critical_section(body, place, size)
    body.tie(f"add.s32 {value}, {value}, $r; st.global.u32 [{words}+{GUARDED}], {value}; {give}", group)
    if releases_inside:
        body.put(skip)
        body.tie(f"@{waiting} bra {retry};", group)
    body.features.add("spin locks")


def take_turns(body: Body, place: Place, size: int) -> None:
    """Each of four lanes spins until the one before it has passed on a value."""
    if place.mask is None or not place.mask.whole_block or place.repeats > MOST_LOCKED_REPEATS:
        return
    group, words, turn, wait = body.group(), body.variable("b64"), body.variable("b32"), body.label()
    body.tie(f"shr.u32 t, id, 2; ld.param.u64 w, [sums]; mad.wide.u32 {words}, t, 4, w;", group)
    body.put(wait)
    load = body.rng.choice(["ld.acquire.gpu.global.u32 {};", "ld.volatile.global.u32 {}; membar.gl;"])
    body.tie(load.format(f"{turn}, [{words}+{TURNS}]")
             + f" xor.b32 t, {turn}, id; and.b32 t, t, 3; setp.ne.s32 q, t, 0; @q bra {wait};", group)
    critical_section(body, place, size)
    body.tie(f"ld.global.u32 t, [{words}+{PASSED_ON}]; mad.lo.s32 t, t, 3, $r; st.global.u32 [{words}+{PASSED_ON}], t; "
             f"mov.b32 $r, t; add.s32 t, {turn}, 1; st.release.gpu.global.u32 [{words}+{TURNS}], t;", group)
    body.features.add("spin locks")

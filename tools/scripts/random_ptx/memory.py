"""Memory that belongs to one thread, pointers that may alias it, and accesses through them."""

from dataclasses import replace

from .body import Body, Line, Place, View

SLOT_BYTES = 64
SCRATCH_STRIDE = 96  # An alias starts up to 32 bytes into a thread's slot.
MOST_THREADS = 64
TABLE_BYTES = 256
INPUT_WINDOW = 512
NOWHERE = View(".global", "", 0, ())

# By size in bytes: the class of register that each needs, a load, a store.
ACCESSES = {
    1: [("r", ".<u8|s8> $r, {}", ".u8 {}, #r"), ("h", ".<u8|s8> $h, {}", ".u8 {}, $h")],
    2: [("r", ".<u16|s16> $r, {}", ".u16 {}, #r"), ("h", ".u16 $h, {}", ".u16 {}, $h"),
        ("h", ".v2.u8 {{%h0, %h1}}, {}", ".v2.u8 {}, {{$h, $h}}")],
    4: [("r", ".u32 $r, {}", ".u32 {}, #r")] * 4 + [
        ("d", ".<s32|u32> $d, {}", ".u32 {}, $d"), ("f", ".f32 $f, {}", ".b32 {}, $r"),
        ("h", ".v2.u16 {{%h1, %h0}}, {}", ".v2.u16 {}, {{$h, $h}}")],
    8: [("r", ".v2.u32 {{%r<0|2>, %r<1|3>}}, {}", ".v2.u32 {}, {{#r, #r}}"), ("d", ".u64 $d, {}", ".u64 {}, #d"),
        ("d", ".u64 $d, {}", ".u64 {}, $d")],
    16: [("r", ".v4.u32 {{%r0, <t|%r3>, %r2, %r1}}, {}", ".v4.u32 {}, {{$r, #r, $r, #r}}"),
         ("d", ".v2.u64 {{%d1, <w|%d0>}}, {}", ".v2.u64 {}, {{$d, $d}}")],
}


def width_for(body: Body, view: View) -> int:
    return min(body.rng.choice([1, 2, 4, 4, 4, 4, 4, 8, 8, 16]), view.alignment)


def access(body: Body, view: View, address: str, width: int, stores: bool) -> str:
    if view.space == ".local":
        body.features.add("local arrays")
    load, store = body.rng.choice([forms for kind, *forms in ACCESSES[width] if kind in body.counts])
    plain = view.maybe_local or not view.writable or body.chance(0.95)
    prefix = ("" if plain else "<.volatile|.relaxed.gpu>") + view.space
    return f"st{prefix}{store.format(address)};" if stores and view.writable else f"ld{prefix}{load.format(address)};"


def scaled(view: View, width: int) -> tuple[str, str]:
    """Points a temporary at element t."""
    if view.bits == 32:
        return f"mad.lo.s32 s, t, {width}, {view.base}; ", "s"
    return f"mul.wide.<s32|u32> w, t, {width}; add.s64 x, {view.base}, w; ", "x"


def window(body: Body, view: View, width: int) -> tuple[str, str, int]:
    """Code that leaves a pointer, the pointer, and the bytes behind it. They are few, so that accesses often meet."""
    size = min(view.size, SLOT_BYTES)
    if view.indexed and size >= 2 * width and body.chance(0.3):
        body.features.add("variable indices")
        step = min(body.rng.choice([width, 16]), size // 2)
        code, pointer = scaled(view, step)
        return f"and.b32 t, {body.index()}, {size // 2 // step - 1}; {code}", pointer, size // 2
    return "", view.symbol if view.symbol and body.chance(0.5) else view.base, body.rng.choice([16, size])


def single_access(body: Body, _place: Place) -> Line:
    view = body.rng.choice(body.views)
    width = width_for(body, view)
    code, pointer, size = window(body, view, width)
    address = f"[{pointer}+{body.rng.randrange(0, size, width)}]"
    guard = "@<!|>$p " if body.chance(0.15) else ""
    return Line(code + guard + access(body, view, address, width, body.chance(0.5)), view.needs)


def adjacent_accesses(body: Body, _place: Place) -> Line:
    """Loads or stores that could become one, unless something between them is in the way."""
    view = body.rng.choice(body.views)
    width = min(width_for(body, view), 8)
    code, pointer, size = window(body, view, width)
    count = min(body.rng.choice([2, 2, 3, 4, 4, 5]), size // width)
    first = body.rng.randrange(0, size - count * width + 1, body.rng.choice([width, 16]))
    offsets = [first + width * index for index in range(count)]
    offsets += body.rng.sample(offsets, body.rng.choice([0, 0, 1]))
    if body.chance(0.3):
        body.rng.shuffle(offsets)
    stores = body.chance(0.5)
    needs = view.needs
    for offset in offsets:
        code += access(body, view, f"[{pointer}+{offset}]", width, stores) + " "
        if body.chance(0.15):
            other = body.rng.choice(body.views)
            near = (body.rng.choice(offsets) % other.size) & ~3
            code += access(body, other, f"[{other.base}+{near}]", 4, body.chance(0.7)) + " "
            needs += other.needs
            body.features.add("aliases between adjacent accesses")
        elif not stores and body.chance(0.3):
            code += "add.s32 $r, $r, $r; "
    body.features.add("adjacent accesses")
    return Line(code.rstrip(), needs)


def own_atomic(body: Body, _place: Place) -> Line | None:
    view = body.rng.choice(body.views)
    if view.maybe_local or not view.writable:
        return None
    address = f"[{view.base}+<0|8>]"
    forms = [f"atom{view.space}.<add.u32|max.s32|exch.b32|inc.u32> $r, {address}, #r;",
             f"red{view.space}.<add.u32|xor.b32> {address}, #r;",
             f"ld{view.space}.u32 t, {address}; atom{view.space}.cas.b32 $r, {address}, t, #r;"]
    if "d" in body.counts and view.alignment >= 8:
        forms.append(f"atom{view.space}.<add.u64|min.s64> $d, {address}, #d;")
    return Line(body.rng.choice(forms), view.needs)


def wild_access(body: Body, _place: Place) -> Line:
    """Faults if it is made where its guard is false."""
    view = body.rng.choice([view for view in body.views if view.bits == 64 and view.space != ".param"] or [NOWHERE])
    touch = access(body, view, "[x+<0|4>]", 4, body.chance(0.3))
    if view is NOWHERE or body.chance(0.3):
        return Line(f"setp.ne.s64 q, zero, 0; add.s64 x, zero, 0x7ffffff0; @q {touch if body.chance(0.8) else 'trap;'}")
    return Line(f"mov.pred q, $p; selp.b64 x, {view.base}, 0x7ffffff1, q; @q {touch}", view.needs)


def declare(body: Body, space: str, setup: str, size: int, bits: int = 64, needs: tuple[int, ...] = ()) -> View:
    """A view whose base the prologue computes; `setup` calls that register {0}."""
    view = View(space, body.variable(f"b{bits}"), size, (body.group(), *needs), bits=bits)
    body.prologue.append(body.marked(setup.format(view.base), view.needs))
    return view


def fill_and_read_back(body: Body, view: View, value: str) -> None:
    """For memory that starts undefined and that no launch can see."""
    offsets = range(0, view.size, 16)
    if body.chance(0.15):
        pointer = "s" if view.bits == 32 else "x"
        fill = (f"{{ mov.b32 t, 0; mov.b{view.bits} {pointer}, {view.base}; again: "
                f"st{view.space}.u32 [{pointer}], t; add.s{view.bits} {pointer}, {pointer}, 4; "
                f"add.s32 t, t, 1; setp.ne.s32 q, t, {view.size // 4}; @q bra again; }}")
    else:
        fill = " ".join(f"st{view.space}.v4.u32 [{view.base}+{at}], {{{value}, {at + 1}, {~at}, {value}}};"
                        for at in offsets)
    body.prologue.append(body.marked(fill, view.needs))
    for at in offsets[:body.rng.choice([0, 1, 2, 4])]:
        body.epilogue.append(Line(f"ld{view.space}.v2.u64 {{w, x}}, [{view.base}+{at}]; add.s64 w, w, x;", view.needs))


def local_array(body: Body, value: str) -> View:
    name, size = f"array{body.group()}", body.rng.choice([16, 32, 64])
    view = declare(body, ".local", f".local .align 16 .b8 {name}[{size}]; mov.u64 {{0}}, {name};", size)
    fill_and_read_back(body, view, value)
    return replace(view, symbol=name, maybe_local=True, indexed=body.chance(0.5))


def scratch(body: Body) -> View:
    setup = f"ld.param.u64 w, [memory]; cvta.to.global.u64 w, w; mad.wide.u32 {{0}}, id, {SCRATCH_STRIDE}, w;"
    return replace(declare(body, ".global", setup, SLOT_BYTES), stride=SCRATCH_STRIDE)


def variable(body: Body, space: str) -> View:
    size = body.rng.choice([32, SLOT_BYTES])
    name = "pool" if space == ".global" else f"array{body.group()}"
    declaration = "" if space == ".global" else f".shared .align 16 .b8 {name}[{size * MOST_THREADS}]; "
    if space == ".shared" and body.chance(0.5):
        view = declare(body, space, f"{declaration}mov.u32 t, {name}; mad.lo.s32 {{0}}, id, {size}, t;", size, 32)
    else:
        view = declare(body, space, f"{declaration}mov.u64 w, {name}; mad.wide.u32 {{0}}, id, {size}, w;", size)
    fill_and_read_back(body, view, "id")
    return replace(view, stride=size)


def generic(body: Body, view: View) -> View:
    widen = f"cvt.u64.u32 w, {view.base};" if view.bits == 32 else f"mov.b64 w, {view.base};"
    other = declare(body, "", f"{widen} cvta{view.space}.u64 {{0}}, w;", view.size, needs=view.needs)
    return replace(other, maybe_local=view.maybe_local, indexed=view.indexed, writable=view.writable)


def alias(body: Body, view: View) -> View:
    """Overlaps the scratch slot, by an amount that the compiler cannot know."""
    step = body.rng.choice([4, 16])
    setup = body.rng.choice([f"add.s64 w, {view.base}, zero; add.s64 {{0}}, w, <0|{step}>;",
                             f"and.b32 t, id, 1; mad.wide.u32 {{0}}, t, {step}, {view.base};",
                             "ld.param.u64 w, [memory]; add.s64 w, w, zero; "
                             f"mad.wide.u32 {{0}}, id, {view.stride}, w;"])
    return replace(declare(body, view.space, setup, view.size, needs=view.needs), alignment=step)


def either(body: Body, first: View, second: View) -> View:
    setup = f"and.b32 t, id, <1|6|32>; setp.eq.s32 q, t, 0; selp.b64 {{0}}, {first.base}, {second.base}, q;"
    view = declare(body, "", setup, min(first.size, second.size), needs=first.needs + second.needs)
    return replace(view, maybe_local=first.maybe_local or second.maybe_local)


def read_only(body: Body) -> View:
    space, name, size = body.rng.choice([(".const", "table", TABLE_BYTES), (".param", "words", 16),
                                         (".global<.nc|>", "input", INPUT_WINDOW), (".global", "input", INPUT_WINDOW)])
    view = declare(body, space, f"mov.u64 {{0}}, {name};", size)
    return replace(view, symbol=name, writable=False, alignment=16 if name != "words" else 4)


def add_kernel_views(body: Body) -> None:
    owned = [scratch(body)] if body.chance(0.55) else []
    owned += [variable(body, space) for space, share in ((".shared", 0.25), (".global", 0.05)) if body.chance(share)]
    owned += [local_array(body, "id") for share in (0.3, 0.08) if body.chance(share)]
    aliases = [alias(body, view) for view in owned if view.stride == SCRATCH_STRIDE and body.chance(0.4)]
    generics = [generic(body, view) for view in owned if body.chance(0.3)]
    if len(generics) > 1:
        generics.append(either(body, generics[0], generics[1]))
    body.views = owned + aliases + generics
    if not owned or body.chance(0.4):
        body.views.append(read_only(body))

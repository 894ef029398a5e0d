"""Whole kernels and device functions: what each is to contain, and how its registers get and give up their values."""

import random
import re
from dataclasses import replace

from . import flow, lanes, memory
from .body import CLASSES, GROUP_MARK, NAME_MARK, Body, Line, Mask, Place, Statement, View
from .calls import Call, Callees, last_word
from .loops import counted_loop
from .operations import Operations, carry_chain

REGISTER = re.compile(r"%(\w)\d+\b")
INPUT_WORDS = 512
# Each derives a register from t.
DERIVED = {"r": "mov.b32 {0}, t;", "h": "cvt.u16.u32 {0}, t;", "d": "mul.wide.s32 {0}, t, 0x7654321b;",
           "f": "cvt.rn.f32.s16 {0}, t;", "D": "cvt.rn.f64.s32 {0}, t;", "p": "setp.lt.s32 {0}, t, 0;"}
DERIVED |= {"u": DERIVED["r"], "U": DERIVED["d"], "P": DERIVED["p"]}
# Each leaves a register's bits in t or w. A NaN's payload may depend on the order of operands, so it is dropped.
BITS = {"h": "cvt.u32.u16 t, {0};", "p": "selp.b32 t, 1, 0, {0};", "P": "selp.b32 t, 1, 0, {0};",
        "f": "max.f32 g, {0}, 0fff800000; mov.b32 t, g;", "D": "max.f64 G, {0}, 0dfff0000000000000; mov.b64 w, G;"}


def draw_counts(rng: random.Random, in_kernel: bool) -> dict[str, int]:
    pick = rng.choice
    counts = {"r": pick([4, 5, 6]), "p": pick([1, 2, 3])}
    optional = {"d": 0.4, "h": 0.15, "f": 0.25, "D": 0.12}
    counts |= {kind: 2 for kind, share in optional.items() if rng.random() < share}
    if in_kernel and rng.random() < 0.3:
        counts |= {"u": 3, "U": 1, "P": 1}
    if rng.random() < (0.22 if in_kernel else 0.1):
        counts |= pick([{"r": 24}, {"r": 32}, {"r": 48}, {"r": 12, "d": 10}]) if in_kernel else {"r": 14}
    if in_kernel and rng.random() < 0.12:
        counts["p"] = pick([8, 10, 14])
    return counts


def choose_contents(body: Body, in_kernel: bool) -> None:
    """Each function has a few kinds of statement and shape, so that those meet each other."""
    weighted: list[tuple[Statement, float, int]] = [
        (carry_chain, 0.25, 1), (lanes.warp_operation, 0.3, 2), (lanes.exchange, 0.2, 2),
        (lanes.shared_sum, 0.1 * in_kernel, 1)]
    if body.views:
        weighted += [(memory.single_access, 0.8, body.rng.choice([2, 6])), (memory.adjacent_accesses, 0.5, 2),
                     (memory.own_atomic, 0.1, 1), (memory.wild_access, 0.15 * in_kernel, 1)]
    body.statements = [Operations(body)] * 10
    body.statements += [each for each, share, weight in weighted if body.chance(share) for _ in range(weight)]
    body.shapes = [each for each in flow.SHAPES + flow.KERNEL_SHAPES * in_kernel if body.chance(0.3)]
    body.shapes += [flow.choice] + [counted_loop] * body.rng.choice([0, 1, 1, 3])
    body.shapes += [each for each in (lanes.spin_lock, lanes.take_turns) if in_kernel and body.chance(0.08)]


def live_registers(body: Body) -> list[str]:
    """Those that the statements use, and under pressure all of a class, since they stay live to the end."""
    used = {found[0] for found in REGISTER.finditer("\n".join(body.lines))}
    return [f"%{kind}{index}" for kind, count in body.counts.items() for index in range(count)
            if count >= 8 or f"%{kind}{index}" in used]


def load_registers(body: Body, registers: list[str]) -> list[str]:
    lines = []
    words = [name for name in registers if name[1] == "r"]
    quads = [words[at:at + 4] for at in range(0, len(words) - 3, 4) if len(words) > 8 or body.chance(0.3)]
    for index, quad in enumerate(quads):
        lines.append(f"ld.global.v4.u32 {{{', '.join(quad)}}}, [input+{16 * index}];{NAME_MARK}{' '.join(quad)}")
    for index, name in enumerate(name for name in registers if not any(name in quad for quad in quads)):
        kind, at = name[1], 4 * (48 + index)
        if kind in "uUP":
            forms = ["ld.param.u32 t, [words+<0|4|8|12>]; " + DERIVED[kind]] * 3
            forms += ["mov.u32 t, %ctaid.x; " + DERIVED[kind]]
        elif kind == "r":
            forms = [f"ld.global.<u32|u32|u32|u8|s16> {{0}}, [input+{at}];"] * 8 + ["mov.b32 {0}, <id|id|0|7>;"]
        elif kind == "d":
            forms = [f"ld.global.<u64|u64|s32> {{0}}, [input+{at & ~7}];"]
        else:
            forms = [f"ld.global.u32 t, [input+{at}]; " + DERIVED[kind]] * 3
            forms += {"p": ["setp.lt.u32 {0}, id, <3|16|32|45>;"],
                      "f": [f"ld.global.f32 {{0}}, [input+{at}];"]}.get(kind, [])
        lines.append(body.expand(body.rng.choice(forms).format(name)) + NAME_MARK + name)
    return lines


def results(body: Body, registers: list[str]) -> list[tuple[Line, str, int]]:
    """Code that leaves each result in a register, with that register and its size. Some values are left to die."""
    share = body.rng.choice([1, 1, 0.7])
    found = [(line, "w", 8) for line in body.epilogue]
    for name in registers:
        kind, size = name[1], max(CLASSES[name[1]][1], 4)
        if body.chance(share):
            holder = name if kind not in BITS else "w" if size == 8 else "t"
            found.append((Line(BITS.get(kind, "").format(name)), holder, size))
    return sorted(found, key=lambda result: -result[2])


def fill_kernel(body: Body, size: int) -> None:
    depth, whole = body.rng.choice([1, 2, 3]), Mask("-1")
    draw = body.rng.random()
    if draw < 0.25:
        body.region(Place(depth, exits=("bra DONE", body.rng.choice(["bra DONE", "ret", "exit"]))), size)
    elif draw < 0.32:
        body.region(Place(depth, whole), size // 3)
        group = body.group()
        body.tie("and.b32 t, $r, 7; setp.ne.s32 q, t, 1;", group)
        staying = lanes.narrow(body, whole, "q", (group,))
        body.tie("@!q <exit|bra DONE>;", group)
        body.region(Place(depth, staying), size - size // 3)
    else:
        body.region(Place(depth, whole), size)


def kernel(body: Body, name: str, callees: Callees | None, pointer: Line, size: int) -> list[str]:
    choose_contents(body, True)
    if callees:
        body.statements += [Call(callees, callees.names, pointer)] * 2
    fill_kernel(body, size)
    registers = live_registers(body)
    if sum(CLASSES[name[1]][1] for name in registers) >= 4 * 24:
        body.features.add("register pressure")
    if body.counts["p"] >= 8:
        body.features.add("predicate pressure")
    stores, offset = [], 0
    outputs = results(body, registers)
    while outputs:
        count = 4 if len(outputs) > 12 and offset % 16 == 0 and all(each[1][:2] == "%r" for each in outputs[:4]) else 1
        line, holder, width = outputs[0]
        kind, value = f"b{8 * width}", holder
        if count > 1:
            kind, value = "v4.b32", f"{{{', '.join(each[1] for each in outputs[:count])}}}"
        store = f"{line.template} st.global.{kind} [output+{offset}], {value};"
        stores.append(body.marked(store.lstrip(), (body.group(), *line.needs)))
        offset, outputs = offset + count * width, outputs[count:]
    stride, blocks = max(-(-offset // 16) * 16, 16), memory.MOST_THREADS // body.threads_per_block
    words = " ".join(f"u32:{body.rng.getrandbits(32)}" for _ in range(4))
    pointer_type = body.rng.choice([".u64", ".u64 .ptr .global .align 16"])
    return [
        f"// launch: {name} grid=({blocks},1,1) block=({body.threads_per_block},1,1) smem=0 args: u32[{INPUT_WORDS}] "
        f"u32[{stride * memory.MOST_THREADS // 4}]=0 u32[{memory.SCRATCH_STRIDE * memory.MOST_THREADS // 4}] "
        f"u32[{lanes.SUMS_BYTES // 4}]=0 u64:0 {{{words}}}",
        f".visible .entry {name}(.param {pointer_type} in, .param {pointer_type} out, .param {pointer_type} memory, "
        ".param .u64 sums, .param .u64 nothing, .param .align 4 .b8 words[16])",
        "{", *body.declarations, ".reg .b32 id, fuel; .reg .b64 input, output, zero;",
        "mov.u32 id, %tid.x;" + (" mov.u32 t, %ctaid.x; mad.lo.s32 id, t, 32, id;" if blocks > 1 else ""),
        f"ld.param.u64 w, [in]; mad.wide.u32 input, id, 16, w;{NAME_MARK}input",
        *when_used(body, "zero", "ld.param.u64 zero, [nothing];"),
        *when_used(body, "fuel", f"mov.b32 fuel, {flow.FUEL};"),
        *body.prologue, *load_registers(body, registers), *body.lines, f"DONE:{NAME_MARK}DONE",
        f"ld.param.u64 w, [out]; mad.wide.u32 output, id, {stride}, w;", *stores, "ret;", "}"]


def when_used(body: Body, name: str, setup: str) -> list[str]:
    return [setup + NAME_MARK + name] if any(name in line for line in body.prologue + body.lines) else []


def device_function(body: Body, callees: Callees, index: int) -> list[str]:
    if callees.pointee:
        body.views.append(View("", "pointer", callees.pointee, (), maybe_local=True))
    if callees.kind == "alloca":
        setup = "and.b32 t, seed, 16; add.s32 t, t, 16; cvt.u64.u32 w, t; alloca.u64 {0}, w, 16;"
        view = memory.declare(body, ".local", setup, 16)
        memory.fill_and_read_back(body, view, "seed")
        body.views.append(replace(view, maybe_local=True))
    elif body.chance(0.15):
        body.views.append(memory.local_array(body, "seed"))
    choose_contents(body, False)
    targets = callees.names if callees.kind == "recursive" else callees.names[:index]
    place = Place(1, Mask("together"), repeats=12) if body.chance(0.5) else Place(1, exits=("bra DONE",), repeats=12)
    size = body.rng.choice([2, 6, 12])
    body.region(place, size)
    if targets and (call := Call(callees, targets, Line("pointer"))(body, place)):
        body.add(call.template, *call.needs)
        body.region(place, size // 2)
    registers = live_registers(body)
    lines = [".func " + callees.signature(callees.names[index]), "{", *body.declarations,
             ".reg .b32 seed, calls, together, fuel, sum; .reg .b64 pointer;",
             "ld.param.b32 seed, [a0]; ld.param.b32 together, [a1]; ld.param.b64 pointer, [a2];",
             *when_used(body, "calls", "and.b32 calls, seed, 3; min.s32 calls, calls, 2;"),
             *when_used(body, "fuel", "mov.b32 fuel, 3;")]
    for number, width in enumerate(callees.sizes[3:], 3):
        load = f"ld.param.b64 w, [a{number}]; mov.b64 {{s, t}}, w; xor.b32 t, t, s;" if width == 8 else \
            f"ld.param.b32 t, {last_word(f'a{number}', width)};"
        lines.append(body.marked(f"{load} mad.lo.s32 seed, seed, 31, t;", (body.group(),)))
    lines += body.prologue
    lines += [f"mad.lo.s32 t, seed, {body.rng.getrandbits(32) | 1:#x}, {number}; "
              f"{DERIVED[name[1]].format(name)}{NAME_MARK}{name}" for number, name in enumerate(registers)]
    lines += [*body.lines, f"DONE:{NAME_MARK}DONE", "mov.b32 sum, seed;"]
    for line, holder, width in results(body, registers):
        fold = f"mov.b64 {{s, t}}, {holder}; xor.b32 t, t, s; mad.lo.s32 sum, sum, 3, t;" if width == 8 else \
            f"mad.lo.s32 sum, sum, 3, {holder};"
        lines.append(body.marked(f"{line.template} {fold}".lstrip(), (body.group(), *line.needs)))
    lines.append("mov.b64 w, {sum, seed}; st.param.b64 [result], w;" if callees.result == 8 else
                 f"st.param.b32 {last_word('result', callees.result)}, sum;")
    # The functions go all together, with their calls.
    mark = f"{GROUP_MARK}{callees.needs[0]}"
    return [line + (f" {callees.needs[0]}" if GROUP_MARK in line else mark) for line in [*lines, "ret;", "}"]]

"""The signature that a program's device functions share, and calls of them."""

import random
from dataclasses import dataclass

from .body import Body, Line, Place

MOST_CALLING_REPEATS = 12
# Byte arrays of these sizes are passed in registers, on the stack, and as a result through memory.
SIZES = [4, 4, 8, 8, 16, 32, 64]


def parameter(name: str, size: int) -> str:
    return f".param .b{8 * size} {name}" if size <= 8 else f".param .align 8 .b8 {name}[{size}]"


def last_word(name: str, size: int) -> str:
    """Of a byte array, only this is written and read."""
    return f"[{name}+{size - 4}]" if size > 8 else f"[{name}]"


@dataclass(frozen=True)
class Callees:
    """Parameter a0 limits the calls that a function makes, a1 is a mask, and a2 a generic pointer if `pointee` > 0."""
    names: list[str]
    kind: str  # What keeps them from being inlined: recursive, indirect or alloca. Else plain.
    sizes: list[int]
    result: int
    pointee: int
    needs: tuple[int, ...]

    def signature(self, name: str, prefix: str = "a", result: str = "result") -> str:
        parameters = ", ".join(parameter(f"{prefix}{index}", size) for index, size in enumerate(self.sizes))
        return f"({parameter(result, self.result)}) {name}({parameters})"


def draw_callees(rng: random.Random, stem: str, pointee: int, group: int) -> Callees:
    kind = rng.choice(["plain", "recursive", "recursive", "indirect", "alloca"])
    names = [f"{stem}_{index}" for index in range(2 if kind == "indirect" else rng.choice([1, 1, 2]))]
    sizes = [4, 4, 8] + rng.choices(SIZES, k=rng.choice([0, 1, 2, 6]))
    return Callees(names, kind, sizes, rng.choice(SIZES), pointee, (group,))


@dataclass(frozen=True)
class Call:
    callees: Callees
    targets: list[str]
    pointer: Line  # What to pass as a2.

    def __call__(self, body: Body, place: Place) -> Line | None:
        callees, in_kernel = self.callees, body.threads_per_block > 0
        if in_kernel and place.repeats > MOST_CALLING_REPEATS:
            return None
        indirect = callees.kind == "indirect" and body.chance(0.8)
        mask = place.mask if in_kernel and not indirect else None
        parts = [parameter(f"A{index}", size) + ";" for index, size in enumerate(callees.sizes)]
        parts.append(parameter("R", callees.result) + ";")
        if not in_kernel:
            parts.append("setp.le.s32 q, calls, 0; @q bra skip; sub.s32 calls, calls, 1;")
        parts.append(f"mov.u32 s, {mask.operand if mask else '%lanemask_eq'}; mov.b64 w, {{$r, $r}};")
        target, prototype = body.rng.choice(self.targets), ""
        if indirect:
            parts.append(f"mov.u64 x, {target}; @$p mov.u64 x, {body.rng.choice(self.targets)}; "
                         f"P: .callprototype {callees.signature('_', 'b', '_')};")
            target, prototype = "x", ", P"
        parts.append(f"st.param.b32 [A0], {'#r' if in_kernel else 'calls'}; st.param.b32 [A1], s; "
                     f"st.param.b64 [A2], {self.pointer.template};")
        parts += [f"st.param.b64 [A{index}], w;" if size == 8 else f"st.param.b32 {last_word(f'A{index}', size)}, #r;"
                  for index, size in enumerate(callees.sizes) if index > 2]
        arguments = ", ".join(f"A{index}" for index in range(len(callees.sizes)))
        parts.append(f"call (R), {target}, ({arguments}){prototype};")
        parts.append("ld.param.b64 w, [R]; mov.b64 {t, $r}, w; xor.b32 $r, $r, t;" if callees.result == 8 else
                     f"ld.param.b32 $r, {last_word('R', callees.result)};")
        if in_kernel:
            body.features.add("inlined calls" if callees.kind == "plain" else "real calls")
        needs = callees.needs + self.pointer.needs + (mask.needs if mask else ())
        return Line(f"{{ {' '.join(parts)} {'' if in_kernel else 'skip: '}}}", needs)

"""The lines of one function under construction, and the marks that tell a reducer which of them may go.

A line that ends in `//- 3 7` goes when group 3 or group 7 is deleted, and any set of groups may be. A line that ends in
`//+ a b` may go once no other line mentions a or b. Neither can make a program undefined, or endless.
"""

import random
import re
from dataclasses import dataclass, replace
from typing import Callable, Iterator

GROUP_MARK = " //- "
NAME_MARK = " //+ "

# A register class: its PTX type and size in bytes. The classes u, U and P start equal in all threads of a block.
CLASSES = {"r": ("b32", 4), "d": ("b64", 8), "p": ("pred", 0), "u": ("b32", 4), "U": ("b64", 8), "P": ("pred", 0),
           "h": ("b16", 2), "f": ("f32", 4), "D": ("f64", 8)}
UNIFORM_TWINS = {"r": "u", "d": "U", "p": "P"}
# Any template may use these, and none expects them to keep a value.
TEMPORARIES = ".reg .b32 s, t; .reg .b64 w, x; .reg .b16 k; .reg .f32 g; .reg .f64 G; .reg .pred q;"
RELATION = "<eq|ne|lt|le|gt|ge>"
INTEGERS = [0, 0, 1, 1, 2, 3, 4, 7, 8, 16, 31, 32, 255, 256, 65535, -1, -1, -2, -128, 0x7fffffff, 0x80000000]
FLOATS = {"f": ["0f00000000", "0f80000000", "0f3f800000", "0fbf000000", "0f40000000", "0f40490fdb", "0f00000001"],
          "D": ["0d0000000000000000", "0d3ff0000000000000", "0dc000000000000000", "0d400921fb54442d18"]}
COUNTS = [0, 1, 2, 5, 8, 15, 16, 24, 31, 32, 40]
CHOICE = re.compile(r"<([^>]*)>")
OPERAND = re.compile(r"([$#])(\w)")

Groups = tuple[int, ...]


@dataclass(frozen=True)
class Line:
    template: str
    needs: Groups = ()


@dataclass(frozen=True)
class Mask:
    """Names lanes that all reach a place equally often."""
    operand: str
    needs: Groups = ()

    @property
    def whole_block(self) -> bool:
        return self.operand == "-1"


@dataclass(frozen=True)
class View:
    """A pointer to bytes that are read-only or the thread's own."""
    space: str
    base: str
    size: int
    needs: Groups
    alignment: int = 16
    bits: int = 64
    symbol: str = ""  # Stands for `base` in an address with a constant offset.
    writable: bool = True
    indexed: bool = True  # Whether offsets may vary at run time.
    maybe_local: bool = False
    stride: int = 0  # From one thread's bytes to the next's, if they can be reached.


@dataclass(frozen=True)
class Place:
    """What holds where a statement goes. It has a mask or exits, never both: lanes that left would be waited for."""
    depth: int
    mask: Mask | None = None
    exits: tuple[str, ...] = ()
    repeats: int = 1  # About how often a thread comes here.
    counter_use: Callable[[], Line] | None = None  # Makes a statement that reads the enclosing loop's counter.

    def split(self, *labels: str) -> "Place":
        return replace(self, mask=None, exits=self.exits + tuple(f"bra {label}" for label in labels))

    def repeated(self, times: int) -> "Place":
        return replace(self, repeats=self.repeats * max(times, 1))


# A statement is one line, and returns None if it does not suit the place. A shape holds regions of the given size.
Statement = Callable[["Body", Place], Line | None]
Shape = Callable[["Body", Place, int], None]


class Body:
    def __init__(self, rng: random.Random, serial: Iterator[int], features: set[str], counts: dict[str, int]) -> None:
        self.rng = rng
        self.serial = serial
        self.features = features
        self.counts = counts
        self.statements: list[Statement] = []
        self.shapes: list[Shape] = []
        self.views: list[View] = []
        self.threads_per_block = 0  # Known in a kernel, which also has the registers `id` and `zero`.
        self.declarations = [TEMPORARIES] + [f".reg .{CLASSES[kind][0]} %{kind}<{n}>;" for kind, n in counts.items()]
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.epilogue: list[Line] = []
        self.instructions = 0

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def group(self) -> int:
        return next(self.serial)

    def label(self) -> str:
        return f"L{next(self.serial)}"

    def variable(self, kind: str) -> str:
        name = f"v{next(self.serial)}"
        self.declarations.append(f".reg .{kind} {name};{NAME_MARK}{name}")
        return name

    def register(self, kind: str) -> str:
        return f"%{kind}{self.rng.randrange(self.counts[kind])}"

    def source(self, kind: str) -> str:
        draw = self.rng.random()
        if draw < 0.7:
            uniform = draw < 0.15 and UNIFORM_TWINS.get(kind) in self.counts
            return self.register(UNIFORM_TWINS[kind] if uniform else kind)
        if kind in FLOATS:
            return self.rng.choice(FLOATS[kind])
        bits = 8 * CLASSES[kind][1]
        value = self.rng.choice(INTEGERS) if draw < 0.92 else self.rng.getrandbits(bits)
        return hex((value << self.rng.choice([0, 0, 0, bits // 2])) % (1 << bits))

    def index(self) -> str:
        """A template for a register that is sometimes uniform."""
        return "$<r|u>" if "u" in self.counts else "$r"

    def expand(self, template: str) -> str:
        """In a template <a|b> is a choice, $r a register of class r, #r that or a constant, and ~ a small count."""
        text = CHOICE.sub(lambda found: self.rng.choice(str(found[1]).split("|")), template)
        text = OPERAND.sub(lambda found: (self.register if found[1] == "$" else self.source)(found[2]), text)
        if "~" not in text:
            return text
        if self.chance(0.3):
            return f"and.b32 s, {self.register('r')}, 63; " + text.replace("~", "s")
        return re.sub("~", lambda _: str(self.rng.choice(COUNTS)), text)

    def marked(self, template: str, needs: Groups) -> str:
        text = self.expand(template)
        self.instructions += text.count(";")
        return text + GROUP_MARK + " ".join(map(str, needs)) if needs else text

    def tie(self, template: str, *needs: int) -> None:
        """Adds a line that can go only with one of these groups."""
        self.lines.append(self.marked(template, needs))

    def add(self, template: str, *needs: int) -> None:
        """Adds a line that can also go alone."""
        self.tie(template, self.group(), *needs)

    def put(self, label: str) -> None:
        self.lines.append(f"{label}:{NAME_MARK}{label}")

    def statement(self, place: Place) -> Line:
        if place.counter_use and self.chance(0.4):
            return place.counter_use()
        while (line := self.rng.choice(self.statements)(self, place)) is None:
            pass
        return line

    def condition(self) -> str:
        """Ends in a guard, which may split the warp."""
        tests = ["@<!|>$p"] * 3 + [f"setp.{RELATION}.s32 q, $r, $r; @<!|>q",
                                   "and.b32 t, $r, <1|3|7>; setp.<eq|ne>.s32 q, t, 1; @q"]
        return self.rng.choice(tests + ["@<!|>$P"] * ("P" in self.counts))

    def region(self, place: Place, size: int) -> None:
        end = self.instructions + size
        while self.instructions < end:
            draw = self.rng.random()
            if draw < 0.04 and place.exits:
                self.add(f"and.b32 t, $r, <1|7|15>; setp.eq.s32 q, t, 1; @q {self.rng.choice(place.exits)};")
            elif draw > 0.78 and place.depth > 0 and self.shapes:
                inner = self.rng.choice([1, 3, 6, max((end - self.instructions) // 3, 1)])
                self.rng.choice(self.shapes)(self, replace(place, depth=place.depth - 1), inner)
            else:
                line = self.statement(place)
                self.add(line.template, *line.needs)

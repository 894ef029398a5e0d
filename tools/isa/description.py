"""Reads an ISA description (docs/mercury.md gives the notation) into forms."""

import itertools
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

UNIFORM_BIT = 91
LAYOUT_MASK = 0x1E00
TOKEN = re.compile(r"(?:[^\s{,]|\{[^}]*\})+|,")
KINDS = {"R": "Gpr", "UR": "UGpr", "P": "Pred", "UP": "UPred", "Barrier": "Barrier", "SB": "Scoreboard",
         "PR": "PredFile", "UPR": "PredFile", "SR": "Special", "I": "Imm", "Const": "Const", "Mem": "Mem",
         "Bank": "Const", "Rel": "Target", "Abs": "Target"}
NUMBER_BITS = {"R": 8, "UR": 6, "P": 3, "UP": 3, "Barrier": 4, "SB": 3, "SR": 8, "Const": 8, "Mem": 8}
IMMEDIATE_STYLES = ("signed", "typed", "f32", "f64", "half", "halves", "set", "channels", "predicates")
OTHER_STYLES = ("sign", "bracket", "policy", "gdesc", "wide", "narrow", "distance", "consecutive", "tmem", "idesc")
SWITCHES = ("hide", "tight", "reversed", "rival", "terse", "extended")
DEFAULTS = ("true", "false", "zero")
RANGES = re.compile(r"\[([\d -]+)\]\s*")

Bits = tuple[int, ...]


def parse_bits(text: str) -> Bits:
    runs = [[int(end) for end in run.split("-")] for run in text.split("+") if run]
    return tuple(bit for run in runs for bit in range(run[0], run[-1] + 1))


def spread(bits: Bits, value: int) -> int:
    """The word that has `value` in these bits."""
    if value >= 1 << len(bits):
        raise ValueError(f"{value} does not fit in bits {bits}")
    return sum((value >> index & 1) << bit for index, bit in enumerate(bits))


def for_architecture(statement: str, sm: int) -> str:
    """A statement that starts with ranges, such as `[-89 120-]`, is empty for an SM outside them."""
    if not (ranges := RANGES.match(statement)):
        return statement
    ends = [each.split("-") for each in ranges[1].split()]
    return statement[ranges.end():] if any(int(end[0] or 0) <= sm <= int(end[-1] or sm) for end in ends) else ""


def mask(bits: Bits) -> int:
    return sum(1 << bit for bit in bits)


@dataclass(frozen=True)
class Group:
    """A field whose values have names: modifiers, or an operand's selectors."""

    bits: Bits
    choices: tuple[tuple[int, tuple[str, ...]], ...]
    ordered: bool = False
    place: str = "Mnemonic"
    shown: tuple[tuple[int, tuple[str, ...]], ...] = ()

    @staticmethod
    def parse(token: str) -> "Group":
        if token.startswith("~"):
            return replace(Group.parse(token[1:]), place="Nowhere")
        if flag := re.fullmatch(r"(\w+)@(\d+)", token):
            token = f"{flag[2]}{{- {flag[1]}}}"
        elif "{" not in token:
            token = f"{{{token.removeprefix('.')}}}"
        bits, _, names = token.removesuffix("}").partition("{")
        choices, shown, value = [], [], 0
        for entry in names.split():
            number, _, name = entry.rpartition(":")
            value = int(number) if number else value
            if name != "?":
                spellings = [() if each == "-" else tuple(re.split("[.>]", each)) for each in name.split("=")]
                choices.append((value, spellings[0]))
                shown.append((value, spellings[-1]))
            value += 1
        return Group(parse_bits(bits), tuple(choices), ">" in names, shown=tuple(shown))


@dataclass(frozen=True)
class WidthTerm:
    """Changes an operand's width when the bits under `mask` equal `bits`."""

    mask: int
    bits: int
    operator: str
    amount: int


@dataclass
class Operand:
    kind: str
    is_result: bool
    fields: dict[str, Bits] = field(default_factory=dict)
    style: str = "plain"
    switches: set[str] = field(default_factory=set)
    default: str = ""
    selectors: Group | None = None
    width: int = 1
    unit: int = 1
    width_terms: list[WidthTerm] = field(default_factory=list)
    optional: bool = False
    presence_bits: Bits = ()

    def mask(self) -> int:
        return mask(tuple({*itertools.chain(*self.fields.values()), *(self.selectors.bits if self.selectors else ())}))

    def default_bits(self) -> int:
        """What stands in the fields of an optional operand that is absent."""
        return spread(self.fields["reg"], 7) if self.default == "true" and "reversed" not in self.switches else 0


@dataclass
class Form:
    mnemonic: str
    opcode: int
    uniform_guard: bool
    groups: list[Group]
    items: list[Operand | Group]
    fixed: int

    def operands(self) -> list[Operand]:
        """In the order of `Instruction::operands`: register results, predicate results, sources."""
        printed = [item for item in self.items if isinstance(item, Operand)]
        return sorted(printed, key=lambda each: (not each.is_result, each.is_result and each.kind in ("P", "UP")))

    def all_groups(self) -> list[Group]:
        return self.groups + [item for item in self.items if isinstance(item, Group)]

    def opcode_bits(self) -> int:
        return self.opcode & 0xFFF | (self.opcode >> 12) << UNIFORM_BIT

    def variable_mask(self) -> int:
        """The bits that operands and modifiers own. Only a register named twice may share them."""
        owned = 0
        for part in [*{operand.mask() for operand in self.operands()}, *(mask(g.bits) for g in self.all_groups())]:
            if part & (owned | self.fixed | 0xFFFF | 1 << UNIFORM_BIT):
                raise ValueError(f"{self.mnemonic} {self.opcode:x}: fields overlap")
            owned |= part
        return owned


@dataclass
class Description:
    forms: list[Form] = field(default_factory=list)
    special_registers: dict[int, str] = field(default_factory=dict)
    macros: dict[str, str] = field(default_factory=dict)
    layouts: dict[int, dict[str, str]] = field(default_factory=dict)
    places: dict[int, dict[str, str]] = field(default_factory=dict)
    twins: dict[int, int] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)
    uniform_bits: int = NUMBER_BITS["UR"]

    def add_statement(self, text: str) -> None:
        keyword, *tokens = TOKEN.findall(re.sub(r"\$(\w+)", lambda use: self.macros[use[1]], text))
        if keyword == "let":
            self.macros[tokens[0]] = " ".join(tokens[2:])
        elif keyword == "layout":
            self.layouts[int(tokens[0], 16)] = dict(token.split("=", 1) for token in tokens[1:])
        elif keyword == "place":
            self.places[int(tokens[0])] = dict(token.split(":", 1) for token in tokens[1:])
        elif keyword == "twin":
            self.twins[int(tokens[0], 16)] = int(tokens[1], 16)
        elif keyword == "spell":
            self.spellings[tokens[0]] = tokens[1]
        elif keyword == "uniform":
            self.uniform_bits = int(tokens[0])
        elif keyword == "batched":
            marks = [token.split("@") for token in tokens if "@" in token]
            self.forms += [replace(form, groups=[*form.groups, Group.parse(f"~{name}")],
                                   fixed=form.fixed | 1 << int(bit)) for name, bit in marks
                           for form in self.forms if form.mnemonic in tokens]
        elif keyword == "special":
            self.special_registers |= dict(enumerate(tokens[1:], int(tokens[0])))
        else:
            opcodes = [int(token, 16) for token in itertools.takewhile(re.compile("[0-9a-f]+").fullmatch, tokens)]
            rest = tokens[len(opcodes):]
            if "@UP" not in rest and {"B", "C", "X"} & set(rest):
                opcodes += [opcode & ~LAYOUT_MASK | self.twins[opcode & LAYOUT_MASK]
                            for opcode in opcodes if opcode & LAYOUT_MASK in self.twins]
            for opcode in opcodes:
                for form in without_rivals(self.parse_form(keyword, opcode, rest)):
                    self.forms += without_optional(form)

    def parse_form(self, mnemonic: str, opcode: int, tokens: list[str]) -> Form:
        sections: dict[str, list[str]] = {"": [], ":": [], "<-": [], ";": []}
        current = sections[""]
        for token in tokens:
            if token in sections:
                current = sections[token]
            else:
                current.append(token)
        groups = [Group.parse(token) for token in sections[""] if token != "@UP"]
        fixed = sum(spread(parse_bits(bits), int(value)) for bits, value in (t.split("=") for t in sections[";"]))
        form = Form(mnemonic, opcode, "@UP" in sections[""], groups, [], fixed)
        parts = [(list(part), side == ":") for side in (":", "<-")
                 for is_comma, part in itertools.groupby(sections[side], lambda token: token == ",") if not is_comma]
        named = {index: replace(Group.parse(part[0].removeprefix(".")), place="Suffix" if part[0][0] == "." else "Own")
                 for index, (part, _) in enumerate(parts) if "{" in part[0]}
        form.items = [named.get(index) or self.parse_operand(opcode, groups + list(named.values()), *part)
                      for index, part in enumerate(parts)]
        return form

    def parse_operand(self, opcode: int, groups: list[Group], tokens: list[str], is_result: bool) -> Operand:
        head = self.layouts[opcode & LAYOUT_MASK][tokens[0]] if tokens[0] in ("B", "C", "X") else tokens[0]
        kind, _, position = head.partition("@")
        operand = Operand(kind, is_result, style="uniform" if kind == "UPR" else "plain")
        operand.unit = 4 if kind in ("Rel", "Abs") else 1
        bits = parse_bits(position)
        if len(bits) == 1 and kind in NUMBER_BITS:
            bits = tuple(range(bits[0], bits[0] + (self.uniform_bits if kind == "UR" else NUMBER_BITS[kind])))
        if kind == "Bank":
            operand.fields |= {"value": parse_bits("40-53"), "bank": parse_bits("54-58")}
            operand.unit = 4
        elif bits:
            operand.fields["value" if kind in ("I", "SR", "Rel", "Abs") else "reg"] = bits
        if kind in ("P", "UP") and not is_result:
            operand.fields["not"] = (bits[-1] + 1,)
        for token in tokens[1:]:
            attribute = self.places.get(bits[0] if bits else 0, {}).get(token, token)
            apply_attribute(operand, attribute, groups, self.uniform_bits)
        return operand


def apply_attribute(operand: Operand, token: str, groups: list[Group], uniform_bits: int) -> None:
    """Attributes that do not suit the operand's kind are dropped, so that one line serves all layouts."""
    name, _, value = token.partition("=")
    if name in IMMEDIATE_STYLES:
        operand.style = name if operand.kind in ("I", "Mem", "Bank") else operand.style
        if operand.style == "half" and operand.kind == "I":
            operand.fields["value"] = operand.fields["value"][:16]
    elif name in OTHER_STYLES:
        operand.style = name
    elif name in SWITCHES:
        operand.switches.add(name)
    elif name in DEFAULTS:
        operand.default = name
    elif name == "opt":
        operand.optional, operand.presence_bits = True, parse_bits(value)
    elif operand.kind == "I" or (name == "reuse" and operand.kind != "R"):
        pass
    elif token.startswith("w{"):
        operand.width_terms += [term for rule in token[2:-1].split() for term in width_terms(rule, groups)]
    elif name == "unit":
        operand.unit = int(value)
    elif name == "w":
        operand.width = int(value)
    elif name == "sel":
        operand.selectors = Group.parse(value)
    elif name in ("ur", "desc"):
        operand.fields[name] = tuple(range(int(value), int(value) + uniform_bits))
    elif name in ("neg", "abs", "not", "reuse", "bank", "offset") and value:
        operand.fields["value" if name == "offset" else name] = parse_bits(value)
    else:
        raise ValueError(f"unknown attribute {token}")


def width_terms(rule: str, groups: list[Group]) -> list[WidthTerm]:
    """A rule is a modifier or `bits=value`, then an operator and a number."""
    parsed = re.fullmatch(r"(.+)([*/+])(\d+)", rule)
    if not parsed:
        raise ValueError(f"bad width rule {rule}")
    bits, _, value = parsed[1].partition("=")
    cases = [(parse_bits(bits), int(value))] if value else [
        (group.bits, number) for group in groups for number, names in group.choices if parsed[1] in names]
    if not cases:
        raise ValueError(f"no modifier for the width rule {rule}")
    return [WidthTerm(mask(where), spread(where, number), parsed[2], int(parsed[3])) for where, number in cases]


def without_rivals(form: Form) -> list[Form]:
    """At most one of the rivals may be negated, so each has a form in which the others lack that bit."""
    rivals = [each for each in form.operands() if "rival" in each.switches and each.kind != "I"]

    def beside(winner: Operand, item: Operand | Group) -> Operand | Group:
        if isinstance(item, Group) or item is winner or item not in rivals:
            return item
        return replace(item, fields={name: bits for name, bits in item.fields.items() if name not in ("neg", "not")})

    return [replace(form, items=[beside(winner, item) for item in form.items]) for winner in rivals] or [form]


def without_optional(form: Form) -> list[Form]:
    """A form with an optional operand is two: the one without it comes first, so the decoder prefers it."""
    for index, item in enumerate(form.items):
        if isinstance(item, Operand) and item.optional:
            before, after = form.items[:index], form.items[index + 1:]
            absent = replace(form, items=before + after, fixed=form.fixed | item.default_bits())
            present = replace(form, items=[*before, replace(item, optional=False, default=""), *after],
                              fixed=form.fixed | mask(item.presence_bits))
            return without_optional(absent) + without_optional(present)
    return [form]


def text_of(path: Path) -> str:
    return re.sub(r"^include (\S+)$", lambda name: text_of(path.with_name(name[1])), path.read_text(), flags=re.M)


def read(path: Path, sm: int) -> Description:
    """An indented line continues the statement above it."""
    description = Description()
    for statement in re.split(r"\n(?=\S)", re.sub(r"#.*", "", text_of(path))):
        try:
            if own := for_architecture(statement, sm).strip():
                description.add_statement(own)
        except (ValueError, KeyError) as error:
            raise ValueError(f"{path}: {error!r} in: {statement}") from error
    return description

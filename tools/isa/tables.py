"""Translates an ISA description into the constant tables of src/mercury/isa.h. The build runs it."""

import argparse
import itertools
import re
from collections import Counter
from pathlib import Path

import description as isa
from description import Bits, Form, Group, Operand

WINDOW_SHIFT = 32
WORD = (1 << 64) - 1
CONTROL_AND_GUARD = ((1 << 17) - 1) << 105 | 0xF000
KIND_NUMBERS = ["None", "Gpr", "Pred", "UGpr", "UPred", "Barrier", "Scoreboard", "PredFile", "Special", "Imm", "Const",
                "Mem", "Target"]
SELECTORS = {"ROW": "Row", "COL": "Col", "POLICY": "Policy"}
# The SMs that share a table. The description is read for the first of each, and sm_90 comes first.
FAMILIES = [(90, 90), (75, 75), (80, 80), (86, 88), (89, 89), (100, 100), (103, 103), (110, 110), (120, 121)]
OPERATORS = {"+": "Add", "*": "Multiply", "/": "Divide"}


class Pool:
    """A C++ array in which equal runs of rows are stored once."""

    def __init__(self, row_type: str, name: str) -> None:
        self.row_type, self.name = row_type, name
        self.rows: list[str] = []
        self.runs: dict[tuple[str, ...], int] = {}

    def place(self, rows: list[str]) -> int:
        if tuple(rows) not in self.runs:
            self.runs[tuple(rows)] = len(self.rows)
            self.rows += rows
        return self.runs[tuple(rows)]

    def add(self, rows: list[str]) -> str:
        return f"{{{self.place(rows)}, {len(rows)}}}"

    def pointer(self, rows: list[str]) -> str:
        return f"{self.name} + {self.place(rows)}"

    def definition(self) -> str:
        body = "".join(f"    {row},\n" for row in self.rows)
        return f"constexpr {self.row_type} {self.name}[] = {{\n{body}}};\n"


def window(bits: int) -> str:
    if bits & ~(WORD << WINDOW_SHIFT):
        raise ValueError("a named field lies outside bits 32-95")
    return hex(bits >> WINDOW_SHIFT)


def word(bits: int) -> str:
    return f"{{{bits & WORD:#x}, {bits >> 64:#x}}}"


def runs(bits: Bits) -> list[tuple[int, int]]:
    grouped = [list(run) for _, run in itertools.groupby(enumerate(bits), lambda pair: pair[1] - pair[0])]
    whole = [(run[0][1], len(run)) for run in grouped]
    return [(bits[0], 32), (bits[32], 32)] if len(bits) == 64 else whole


def bit_field(bits: Bits) -> str:
    return "{" + ", ".join(f"{start}, {size}" for start, size in runs(bits)) + "}"


class Tables:
    def __init__(self, modifier_names: dict[str, str]) -> None:
        self.modifier_names = modifier_names
        self.modifier_numbers = {spelling: number for number, spelling in enumerate(modifier_names, 1)}
        self.choices = Pool("Choice", "kChoices")
        self.groups = Pool("ModifierGroup", "kGroups")
        self.terms = Pool("WidthTerm", "kWidthTerms")
        self.slots = Pool("Slot", "kSlots")
        self.items = Pool("PrintItem", "kPrintItems")
        self.forms = Pool("Form", "kForms")
        self.indices = Pool("uint16_t", "kIndices")
        self.specials = Pool("std::string_view", "kSpecialRegisters")
        self.names = Pool("Name", "kNames")
        self.names.place(["{}"])
        self.mnemonic_names = Pool("uint8_t", "kMnemonicNames")
        self.group_rows: dict[Group, str] = {}

    def name(self, text: str) -> int:
        return self.names.place([f'{{"{text}"}}'])

    def choice(self, group: Group, value: int, names: tuple[str, ...]) -> str:
        mods = ", ".join(f"Mod::{self.modifier_names[name]}" for name in names)
        filter_bits = sum({1 << self.modifier_numbers[name] % 64 for name in names})
        ordered = "true" if group.ordered else "false"
        shown = dict(group.shown)[value]
        return (f"{{{window(isa.spread(group.bits, value))}, {filter_bits:#x}, {{{mods}}}, {len(names)}, {ordered}, "
                f"{0 if shown == names else self.name(''.join('.' + each for each in shown))}}}")

    def group(self, group: Group) -> str:
        """The choice without a name comes first: it is the commonest, and the encoder's fallback."""
        if group not in self.group_rows:
            ordered = sorted(group.choices, key=lambda choice: bool(choice[1]))
            choices = self.choices.add([self.choice(group, *choice) for choice in ordered])
            self.group_rows[group] = f"{{{window(isa.mask(group.bits))}, {choices}, Place::{group.place}}}"
        return self.group_rows[group]

    def slot(self, operand: Operand) -> str:
        fields = operand.fields
        parts = [f".kind = OperandKind::{isa.KINDS[operand.kind]}", f".style = Style::{operand.style.capitalize()}"]
        if operand.is_result:
            parts.append(".omitted = Omitted::Neutral")
        elif operand.default:
            parts.append(f".omitted = Omitted::{'False' if operand.default == 'false' else 'Neutral'}")
        parts += [f".{member} = {{{start}, {size}}}"
                  for member, (start, size) in zip(("reg", "regHigh"), runs(fields.get("reg", ())), strict=False)]
        members = {"ur": "ureg", "desc": "descriptor", "bank": "bank"}
        parts += [f".{member} = {bit_field(fields[key])}" for key, member in members.items() if key in fields]
        parts += [f".{member} = {{{start}, {size}}}"
                  for member, (start, size) in zip(("value", "valueHigh"), runs(fields.get("value", ())), strict=False)]
        flags = {"neg": "negateBit", "abs": "absoluteBit", "not": "invertBit", "reuse": "reuseBit"}
        parts += [f".{member} = {fields[key][0]}" for key, member in flags.items() if key in fields]
        if operand.selectors:
            names = {value: SELECTORS.get(name[0], name[0]) if name else "None"
                     for value, name in operand.selectors.choices}
            listed = ", ".join(f"Selector::{names.get(value, 'None')}" for value in range(4))
            parts.append(f".selector = {bit_field(operand.selectors.bits)}, .selectors = {{{listed}}}")
        terms = [f"{{{window(term.mask)}, {window(term.bits)}, WidthOperator::{OPERATORS[term.operator]}, "
                 f"{term.amount}}}" for term in operand.width_terms]
        parts.append(f".width = {operand.width}, .widthTerms = {self.terms.add(terms)}")
        switches = {"hide": "hiddenIfNeutral", "tight": "tight", "reversed": "reversed", "terse": "terse",
                    "extended": "extended"}
        parts += [f".{member} = true" for key, member in switches.items()
                  if key in operand.switches and (key != "extended" or operand.kind == "I")]
        parts += [f".unitShift = {operand.unit.bit_length() - 1}"] if operand.unit != 1 else []
        parts += [".relative = true"] if operand.kind == "Rel" else []
        return "{" + ", ".join(parts) + "}"

    def form(self, form: Form, following: int) -> str:
        operands, groups = form.operands(), form.all_groups()
        sources = [operand for operand in operands if not operand.is_result]
        required = max((index + 1 for index, source in enumerate(sources) if not source.default), default=0)
        kinds = sum(KIND_NUMBERS.index(isa.KINDS[source.kind]) << 4 * index for index, source in enumerate(sources))
        printed = {id(group): f"{{true, {index}}}" for index, group in enumerate(groups)}
        printed |= {id(operand): f"{{false, {index}}}" for index, operand in enumerate(operands)}
        items = [printed[id(item)] for item in form.items]
        guard = "UPred" if form.uniform_guard else "Pred"
        fixed_mask = (1 << 128) - 1 & ~(form.variable_mask() | CONTROL_AND_GUARD)
        return (f"{{{word(fixed_mask)}, {word(form.fixed | form.opcode_bits())}, {kinds:#x}, "
                f"Mnemonic::{form.mnemonic}, {following}, {self.groups.add([self.group(g) for g in groups])}, "
                f"{self.slots.add([self.slot(each) for each in operands])}, {self.items.add(items)}, "
                f"{len(operands) - len(sources)}, {required}, OperandKind::{guard}}}")

    def family(self, description: isa.Description, mnemonics: list[str]) -> str:
        """Row 0 of the forms is a blank, so that 0 can end a chain."""
        forms = sorted(description.forms, key=lambda form: mnemonics.index(form.mnemonic))
        first_with_opcode = [0] * (1 << 13)
        rows = ["{}"] * (len(forms) + 1)
        for number, form in reversed(list(enumerate(forms, 1))):
            rows[number] = self.form(form, first_with_opcode[form.opcode])
            first_with_opcode[form.opcode] = number
        counts = Counter(form.mnemonic for form in forms)
        starts = itertools.accumulate((counts[mnemonic] for mnemonic in mnemonics), initial=1)
        specials = [f'"{description.special_registers.get(number, "")}"' for number in range(256)]
        names = [self.name(description.spellings[each]) if each in description.spellings else 0 for each in mnemonics]
        return (f"{{{{{self.forms.pointer(rows)}, {len(rows)}}}, {self.indices.pointer(list(map(str, starts)))}, "
                f"{self.indices.pointer(list(map(str, first_with_opcode)))}, kGroups, kChoices, kSlots, kWidthTerms, "
                f"kPrintItems, {{{self.specials.pointer(specials)}, 256}}, kNames, "
                f"{self.mnemonic_names.pointer(list(map(str, names)))}}}")


def translate(path: Path) -> str:
    mnemonics = re.findall(r"^MNEMONIC\((\w+)\)", path.with_name("mnemonics.def").read_text(), re.M)
    modifiers = re.findall(r'^MODIFIER\((\w+), "(.*)"\)', path.with_name("modifiers.def").read_text(), re.M)
    tables = Tables({spelling.replace(".", "_"): name for name, spelling in modifiers})
    families = Pool("Family", "kFamilies")
    families.place([f"{{{first}, {last}, {tables.family(isa.read(path, first), mnemonics)}}}"
                    for first, last in FAMILIES])
    pools = [pool for pool in vars(tables).values() if isinstance(pool, Pool)]
    return "// Made by tools/isa/tables.py.\n" + "".join(pool.definition() for pool in [*pools, families])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("description", type=Path, help="mnemonics.def and modifiers.def lie beside it")
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    options.output.write_text(translate(options.description))


if __name__ == "__main__":
    main()

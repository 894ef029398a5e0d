#!/usr/bin/env python3
"""Shows that the fuzzer can fail: builds ptxas-ng with one small fault at a time, and has the fuzzer find it.

The tree is not touched. One changed file is compiled in a scratch folder, and linked before the build's own objects.
"""

import argparse
import json
import re
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from programs import add_bin_option, add_cache_option, require, run

ROOT = Path(__file__).resolve().parents[2]
FUZZER = Path(__file__).with_name("fuzz.py")


@dataclass(frozen=True)
class Fault:
    phase: str
    effect: str
    file: str
    right: str
    wrong: str


FAULTS = [
    Fault("lowering", "a borrow is forgotten in the middle of a chain", "src/lower/integer.cpp",
          "{a[word], addend, kZero, carry, kFalse}", "{a[word], addend, kZero, subtract ? ori::kTrue : carry, kFalse}"),
    Fault("OriLoopUnrolling", "the fast loop runs once too often if the bound is exclusive", "src/opt/unroll.cpp",
          "inclusive ? Mod::GE : Mod::GT", "Mod::GE"),
    Fault("ForwardProgress", "only a load counts as spinning, not an atomic", "src/warp/yields.cpp",
          "return watchesMemory(instr) && std", "return watchesMemory(instr) && instr->opcode == Opcode::LDG && std"),
    Fault("MidExpansion", "a 64-bit shift by more than 32 is one bit short", "src/opt/expand_int64.cpp",
          "imm(count.bits - 32)", "imm(count.bits - (count.bits > 32 ? 33 : 32))"),
    Fault("GvnCse", "a value from a block that does not dominate is reused", "src/opt/value_numbering.cpp",
          "entry.instr == nullptr || !dominators.dominates(entry.block, block)", "entry.instr == nullptr"),
    Fault("OriDoPredication", "the outer of two guards is lost", "src/opt/predication.cpp",
          "ori::kLutA & ori::kLutB, instr.guard()", "ori::kLutA, instr.guard()"),
    Fault("ConvertToUniformReg", "uniform registers are written in a split warp", "src/warp/uniform_registers.cpp",
          "(block.converged && propose(*instr, id, index))", "propose(*instr, id, index)"),
    Fault("AllocateRegisters", "a spilled predicate comes back inverted", "src/regalloc/spill_code.cpp",
          "compare(Mod::NE, ori::Sign::Unsigned, backupOf", "compare(Mod::EQ, ori::Sign::Unsigned, backupOf"),
    Fault("PostExpansion", "a guarded write ends a register's life, so a call may spoil it", "src/emit/calls.cpp",
          "if (!instr.isGuarded()) {\n    for (const Operand def", "{\n    for (const Operand def"),
    Fault("PlaceBlocksInSourceOrder", "an exit on the untaken side keeps the branch's guard", "src/emit/layout.cpp",
          "exits(0) ? branch.guard() : inverted(branch.guard())", "branch.guard()"),
    Fault("AdvancedScoreboardsAndOpexes", "what is in flight is forgotten on a back edge", "src/scoreboard/waits.cpp",
          "reach(line.target, state);", "reach(line.target, line.target > index ? state : InFlight());"),
]


def planted_source(fault: Fault) -> str:
    text = (ROOT / fault.file).read_text()
    if text.count(fault.right) != 1:
        sys.exit(f"{fault.file} no longer has `{fault.right}` exactly once: update the fault for {fault.phase}")
    return text.replace(fault.right, fault.wrong)


def with_output(command: str, output: Path) -> list[str]:
    # The precompiled headers do not suit the unoptimised unit.
    words = shlex.split(re.sub(r" -Xclang -include(-pch)? -Xclang \S+", "", command))
    words[words.index("-o") + 1] = str(output)
    return [word for word in words if word != "-Werror"]


def build_with(fault: Fault, build: Path, scratch: Path) -> Path:
    original, planted = str(ROOT / fault.file), scratch / "planted.cpp"
    planted.write_text(planted_source(fault))
    # In a unity build the file is one of many that a unit includes.
    entry = next(each for each in json.loads((build / "compile_commands.json").read_text()) if each["file"] == original
                 or ("/Unity/" in each["file"] and f'"{original}"' in Path(each["file"]).read_text()))
    unit = scratch / "unit.cpp"
    text = f'#include "{original}"' if entry["file"] == original else Path(entry["file"]).read_text()
    unit.write_text(text.replace(original, str(planted)))
    compile_it = [str(unit) if word == entry["file"] else word
                  for word in with_output(entry["command"], scratch / "unit.o")]
    steps = run([require("ninja"), "-C", build, "-t", "commands", "-s", "bin/ptxas-ng"]).out.split(" && ")
    link = with_output(next(step for step in steps if " -o bin/ptxas-ng " in step), scratch / "ptxas-ng")
    for command in ([*compile_it, "-O0"], [link[0], str(scratch / "unit.o"), *link[1:]]):
        if (result := run(["env", "-C", build, *command], seconds=3600)).status != 0:
            sys.exit(f"the fault for {fault.phase} does not build:\n{result.err}")
    return scratch / "ptxas-ng"


def is_caught(fault: Fault, arguments: argparse.Namespace) -> bool:
    fuzz: list[str | Path] = [sys.executable, FUZZER, "--bin", arguments.bin, "--cache", arguments.cache, "-j1"]
    print(f"{fault.phase}: {fault.effect}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        compiler = build_with(fault, arguments.bin.resolve().parent, Path(scratch))
        keep = ["--keep", arguments.keep / fault.phase] if arguments.keep else []
        result = run([*fuzz, "--compiler", compiler, f"--count={arguments.count}", "--stop", *keep], seconds=3600)
    found = re.search(r"^seed (\d+), (\S+), (?!reference).*", result.out, re.MULTILINE)
    if not found:
        print(f"  MISSED: {result.summary()}")
        return False
    # The same program must pass without the fault.
    control = run([*fuzz, f"--first={found[1]}", "--count=1", f"--settings={found[2]}"])
    print(f"  {'caught' if control.status == 0 else 'FAILS WITHOUT THE FAULT TOO'}: {found[0][:150]}", flush=True)
    return control.status == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_bin_option(parser)
    add_cache_option(parser)
    parser.add_argument("phases", nargs="*", help=f"any of {', '.join(fault.phase for fault in FAULTS)} (default: all)")
    parser.add_argument("--count", type=int, default=20000, help="the most programs to try on each fault")
    parser.add_argument("--keep", type=Path, help="a folder for the reduced programs")
    arguments = parser.parse_args()
    if unknown := set(arguments.phases) - {fault.phase for fault in FAULTS}:
        parser.error(f"no fault is planted in {', '.join(sorted(unknown))}")
    for fault in FAULTS:
        planted_source(fault)
    chosen = [fault for fault in FAULTS if fault.phase in arguments.phases] or FAULTS
    caught = [is_caught(fault, arguments) for fault in chosen]
    print(f"planted faults: {sum(caught)} of {len(caught)} caught")
    return 0 if all(caught) else 1


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Runs ptxas-ng and ptxas in turn on PTX files, and prints what each costs and what it makes.

Each cell is ours/ptxas's. A folder stands for the .ptx files below it. Exit status: 1 if a file could not be measured.
"""

import argparse
import dataclasses
import json
import re
import resource
import statistics
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from programs import add_bin_option, compare_launches, count_launch_lines, require, retargeted, run
from speed import ROUNDS, Speed, Unmeasurable, measure_speed, median_costs, thread_gain

SHORT_RUN_MS = 100
KERNEL_REPORT = r"Compiling entry function '(.*?)'.*?(\d+) bytes spill stores, (\d+) bytes spill loads.*?Used (\d+) reg"


@dataclass
class Figures:
    """What one compiler did with one file."""

    cpu_ms: float = 0
    peak_mb: float = 0
    instructions: int = 0
    spill_bytes: int = 0
    registers: list[int] = field(default_factory=list)  # per kernel, by name
    executed: list[int] = field(default_factory=list)  # per launch line
    cycles: list[int] = field(default_factory=list)  # per launch line
    kernel_spills: list[int] = field(default_factory=list)


@dataclass
class Row:
    file: str
    ours: Figures
    ptxas: Figures
    speed: Speed | None = None


def count_instructions(bin_folder: Path, cubin: Path) -> int:
    """All but NOP, which pads each kernel."""
    result = run([require(bin_folder / "cubin-dis"), cubin])
    if result.status != 0:
        raise Unmeasurable(f"cubin-dis: {result.summary()}")
    return sum(not re.search(r"\bNOP\b", line) for line in re.findall(r"(?m)^ +[0-9a-f]+ +\[.*", result.out))


def inspect(command: list[str], bin_folder: Path, cubin: Path) -> Figures:
    # A child's peak starts at the size of its parent, so the small GNU time starts the compiler, not this script.
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = run([require("time"), "--format=%M", *command, "-v"])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.status != 0:
        raise Unmeasurable(f"{Path(command[0]).name}: {result.summary()}")
    kernels = sorted(re.findall(KERNEL_REPORT, result.err, re.DOTALL))
    return Figures(cpu_ms=1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime),
                   peak_mb=int(result.err.split()[-1]) / 1024,
                   instructions=count_instructions(bin_folder, cubin),
                   spill_bytes=sum(map(int, re.findall(r"(\d+) bytes spill", result.err))),
                   registers=[int(count) for *_, count in kernels],
                   kernel_spills=[int(stores) + int(loads) for _, stores, loads, _ in kernels])


def measure(ptx: Path, arguments: argparse.Namespace, scratch: Path) -> Row:
    compilers = [require(arguments.bin / "ptxas-ng"), require("ptxas")]
    cubins = [scratch / "ours.cubin", scratch / "ptxas.cubin"]
    if not arguments.arch.startswith("sm_90"):
        ptx = retargeted(ptx, arguments.arch, scratch / ptx.parent.name / ptx.name)
    flags = [f"-arch={arguments.arch}", f"-O{arguments.level}", *arguments.flag]
    commands = [[compiler, *flags, str(ptx.absolute()), "-o", str(cubin)] for compiler, cubin in zip(compilers, cubins)]
    ours, theirs = (inspect(command, arguments.bin, cubin) for command, cubin in zip(commands, cubins))
    if arguments.rounds:
        ours.cpu_ms, theirs.cpu_ms = (cost.cpu_ms for cost in median_costs(commands, arguments.rounds))
    elif arguments.speed or arguments.retime:
        # What GNU time and -v add matters to all of our runs, but only to the short ones of ptxas.
        timed = commands if theirs.cpu_ms < SHORT_RUN_MS else commands[:1]
        for figures, cost in zip((ours, theirs), median_costs(timed, ROUNDS)):
            figures.cpu_ms = cost.cpu_ms
    if not arguments.no_run and count_launch_lines(ptx) != 0:
        # The two may fuse different operations, so `differs` is no finding here.
        launches, result = compare_launches(arguments.bin, ptx, cubins[0], cubins[1])
        if not launches or any(launch["verdict"] not in ("same", "differs") for launch in launches):
            raise Unmeasurable(f"cubin-run could not run each launch line: {result.summary()}")
        ours.executed = [launch["instructions"] for launch in launches]
        theirs.executed = [launch["against_instructions"] for launch in launches]
        ours.cycles = [launch["cycles"] for launch in launches]
        theirs.cycles = [launch["against_cycles"] for launch in launches]
    # Last, since it leaves the cubin of another level.
    speed = measure_speed(commands[0], ptx.read_bytes()) if arguments.speed else None
    return Row(f"{ptx.parent.name}/{ptx.name}", ours, theirs, speed)


# The title, the format of a figure, and its parts: the geometric mean is taken over those.
COLUMNS = [
    ("CPU ms", ".1f", "cpu_ms"),
    ("peak MB", ".1f", "peak_mb"),
    ("instructions", ".0f", "instructions"),
    ("executed", ".0f", "executed"),
    ("modelled cycles", ".0f", "cycles"),
    ("registers", ".0f", "registers"),
    ("spill bytes", ".0f", "spill_bytes"),
]
NAME_WIDTH = 32
CELL_WIDTH = 25


def pairs(rows: list[Row], attribute: str) -> list[tuple[float, float]]:
    found: list[tuple[float, float]] = []
    for row in rows:
        ours, theirs = getattr(row.ours, attribute), getattr(row.ptxas, attribute)
        found.extend(zip(ours, theirs) if isinstance(ours, list) else [(ours, theirs)])
    return found


def total_cell(figures: list[tuple[float, float]], style: str) -> str:
    ours, theirs = (sum(pair[side] for pair in figures) for side in (0, 1))
    return f"{ours:{style}}/{theirs:{style}} " + (f"{ours / theirs:5.3f}" if theirs else "    -")


def mean_cell(figures: list[tuple[float, float]]) -> str:
    ratios = [ours / theirs for ours, theirs in figures if ours and theirs]
    return f"(of {len(ratios)}) {statistics.geometric_mean(ratios):5.3f}" if ratios else "-"


def print_line(name: str, cells: list[str]) -> None:
    print(name[-NAME_WIDTH:].ljust(NAME_WIDTH) + "".join(cell.rjust(CELL_WIDTH) for cell in cells), flush=True)


def print_totals(name: str, rows: list[Row]) -> None:
    print_line(name, [total_cell(pairs(rows, attribute), style) for _, style, attribute in COLUMNS])


def resident_warps(registers: int) -> int:
    """On one SM of sm_90, as far as registers decide."""
    return min(64, 4 * (512 // (-(-registers // 8) * 8)))


def print_outliers(rows: list[Row]) -> None:
    counts = [
        ("kernels with fewer resident warps", [resident_warps(int(ours)) < resident_warps(int(theirs))
                                               for ours, theirs in pairs(rows, "registers")]),
        ("kernels with over 1.2 times the spills", [ours > 1.2 * theirs
                                                    for ours, theirs in pairs(rows, "kernel_spills")]),
        ("launches with over 1.25 times the cycles", [ours > 1.25 * theirs for ours, theirs in pairs(rows, "cycles")]),
    ]
    for title, findings in counts:
        print(f"{title}: {sum(findings)} of {len(findings)}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, nargs="+")
    add_bin_option(parser)
    parser.add_argument("--arch", default="sm_90", help="another one is compiled for whatever the PTX names")
    parser.add_argument("-O", dest="level", type=int, default=3)
    parser.add_argument("--flag", action="append", default=[], help="one more flag for both: --flag=--maxrregcount=24")
    parser.add_argument("--rounds", type=int, default=3, choices=range(100), metavar="N",
                        help="timed runs of each compiler, of which the median counts; with 0, the run that finds "
                        "the other figures is timed (default: %(default)s)")
    parser.add_argument("--retime", action="store_true", help="with --rounds 0: time ptxas-ng, and the short runs of "
                        "ptxas, three more times without GNU time and -v, as --speed does")
    parser.add_argument("--no-run", action="store_true", help="do not count executed instructions")
    parser.add_argument("--speed", action="store_true", help="also time ptxas-ng at quicker levels, phase by phase, "
                        "and by the wall clock on one thread and on two, which needs two idle cores")
    parser.add_argument("--json", type=Path, help="also write each figure to this file")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    files = [file for path in arguments.inputs for file in (sorted(path.rglob("*.ptx")) if path.is_dir() else [path])]
    rows: list[Row] = []
    print_line("ours/ptxas ratio", [title for title, _, _ in COLUMNS])
    with tempfile.TemporaryDirectory() as scratch:
        for file in files:
            try:
                rows.append(measure(file, arguments, Path(scratch)))
                print_totals(rows[-1].file, rows[-1:])
            except Unmeasurable as reason:
                print(f"{file}: not measured: {reason}", flush=True)
    print_totals(f"sum of {len(rows)} of {len(files)} files", rows)
    print_line("geometric mean", [mean_cell(pairs(rows, attribute)) for _, _, attribute in COLUMNS])
    print_outliers(rows)
    if arguments.speed:
        print(f"two threads against one: {thread_gain([row.speed for row in rows if row.speed])}")
    if arguments.json:
        arguments.json.write_text(json.dumps([dataclasses.asdict(row) for row in rows], indent=1))
    return 0 if files and len(rows) == len(files) else 1


if __name__ == "__main__":
    sys.exit(main())

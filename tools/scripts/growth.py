#!/usr/bin/env python3
"""Checks that ten times the input costs ptxas-ng at most twelve times the time and the memory."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import growth_shapes
from programs import add_bin_option, require

MOST_GROWTH = 12


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Cost:
    work: float  # CPU milliseconds, or millions of executed instructions
    megabytes: float
    phases: dict[str, float]


def run_once(command: list[str | Path], seconds: int, folder: Path) -> tuple[float, float, str]:
    """CPU milliseconds, peak megabytes and messages. Under GNU time, the peak does not include this script's."""
    peak = folder / "peak"
    wrapped = ["prlimit", f"--cpu={seconds}", require("time"), "-f", "%M", "-o", str(peak), *map(str, command)]
    with (folder / "log").open("w+") as log:
        _, status, usage = os.wait4(subprocess.Popen(wrapped, stderr=log).pid, 0)
        log.seek(0)
        messages = log.read()
    spent = usage.ru_utime + usage.ru_stime
    if status != 0:
        raise Failure(f"no result after {seconds} s" if spent > seconds - 1 else messages.partition("\n")[0][:200])
    return 1000 * spent, int(peak.read_text()) / 1024, messages


def measure(name: str, size: int, arguments: argparse.Namespace) -> Cost:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with (folder / "in.ptx").open("w") as ptx:
            ptx.writelines(growth_shapes.text(name, size))
        command: list[str | Path] = [
            require(arguments.bin / "ptxas-ng"), "-arch=sm_90a", "--split-compile=1", *arguments.flag,
            folder / "in.ptx", "-o", "/dev/null", *(["--time-phases"] if arguments.phases else [])]
        work, megabytes, messages = min(run_once(command, arguments.seconds, folder) for _ in range(arguments.rounds))
        phases = {phase: float(time) for time, phase in re.findall(r"([\d.]+) ms .*%  (.*)", messages)}
        phases["outside the phases"] = work - phases.pop("all phases", 0)
        if arguments.count:
            counter = [require("valgrind"), "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"]
            # Debian's valgrind gives up on the debug information of clang.
            subprocess.run([require("objcopy"), "--strip-debug", command[0], folder / "program"], check=True)
            counted = run_once([*counter, folder / "program", *command[1:]], 20 * arguments.seconds, folder)[2]
            work = int(re.findall(r"I +refs: +([\d,]+)", counted)[-1].replace(",", "")) / 1e6
        return Cost(work, megabytes, phases)


def judge(name: str, arguments: argparse.Namespace) -> tuple[bool, str]:
    try:
        small, large = (measure(name, size, arguments) for size in (arguments.size // 10, arguments.size))
    except Failure as failure:
        return False, f"{name:24}{failure}"
    growth = (large.work / small.work, large.megabytes / small.megabytes)
    linear = max(growth) <= MOST_GROWTH
    text = (f"{name:24}{small.work:9.0f}{large.work:9.0f}{growth[0]:7.1f}"
            f"{small.megabytes:9.0f}{large.megabytes:9.0f}{growth[1]:7.1f}{'' if linear else '  too much'}")
    for phase, time in large.phases.items() if arguments.phases else ():
        before = small.phases.get(phase, 0)
        if time - MOST_GROWTH * before > 0.03 * sum(large.phases.values()):
            text += f"\n{'':24}{before:9.1f}{time:9.1f}  {phase}"
    return linear, text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=f"some of {', '.join(growth_shapes.SHAPES)}")
    parser.add_argument("--size", type=int, default=100_000,
                        help="the instructions of the larger input; the smaller has a tenth (default: %(default)s)")
    parser.add_argument("--count", action="store_true",
                        help="count executed instructions with valgrind instead of time, so that the result repeats")
    parser.add_argument("--phases", action="store_true", help="name the phases whose time grows too much")
    parser.add_argument("--flag", action="append", default=[], help="a further flag for ptxas-ng")
    parser.add_argument("--rounds", type=int, default=1, help="the fastest of so many runs counts")
    parser.add_argument("--seconds", type=int, default=120, help="the CPU time after which a run is ended")
    parser.add_argument("--print", action="store_true", help="only print the PTX of the larger input")
    add_bin_option(parser)
    arguments = parser.parse_args()
    if unknown := set(arguments.shapes) - set(growth_shapes.SHAPES):
        parser.error(f"no shape {unknown.pop()}")
    names = arguments.shapes or list(growth_shapes.SHAPES)
    if arguments.print:
        sys.stdout.writelines(line for name in names for line in growth_shapes.text(name, arguments.size))
        return 0
    print(f"{'':24}{'million instructions' if arguments.count else 'CPU ms':>25}{'peak MB':>25}")
    failed = 0
    # Runs that share the caches would disturb each other's time.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0)) if arguments.count else 1) as pool:
        for linear, text in pool.map(lambda name: judge(name, arguments), names):
            print(text, flush=True)
            failed += not linear
    print(f"growth: {len(names) - failed} of {len(names)} shapes within {MOST_GROWTH} times")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

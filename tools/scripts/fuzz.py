#!/usr/bin/env python3
"""Compiles seeded random kernels with ptxas-ng, and compares what they leave on the emulator with what ptxas's do.

A program that fails is reduced, and written to the --keep folder. Exit status: 0 fine, 1 a failure, 2 trouble.
"""

import argparse
import random
import re
import sys
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import random_ptx
from fuzz_judge import Finding, Judge, ResultCache, Setting
from programs import add_arch_option, add_bin_option, add_cache_option, sm_of

# What a program's one setting is drawn from, with weights.
DRAWN_SETTINGS = {"O0": 2, "O0-r24": 1, "O1": 2, "O1-r24": 1, "O2": 2, "O2-r32": 1, "O3": 6, "O3-r24": 4, "O3-r32": 1}
PROGRAMS_PER_BATCH = 400
PROGRAMS_PER_MODULE = 100


@dataclass
class Tally:
    findings: list[Finding] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    compilations: Counter[str] = field(default_factory=Counter)
    features: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Tally") -> None:
        self.findings += other.findings
        self.sizes += other.sizes
        self.compilations += other.compilations
        self.features += other.features

    def seeds(self, failures: bool) -> set[int]:
        return {each.seed for found in self.findings if found.is_failure == failures for each in found.programs}

    def describe(self) -> str:
        sizes = sorted(self.sizes)
        low, median, high = (sizes[len(sizes) * tenths // 10] for tenths in (1, 5, 9))
        return "\n".join([
            f"{sum(sizes)} instructions; a program has {median} at the median, {low} to {high} for the middle 80%, "
            f"and at most {sizes[-1]}",
            *(f"{count:8} programs with {name}" for name, count in self.features.most_common()),
            *(f"{count:8} compilations at {name}" for name, count in sorted(self.compilations.items()))])


def drawn_setting(seed: int, round_number: int) -> str:
    return random.Random(f"{seed} {round_number}").choices(list(DRAWN_SETTINGS), list(DRAWN_SETTINGS.values()))[0]


def modules(programs: list[random_ptx.Program]) -> list[list[random_ptx.Program]]:
    return [programs[at:at + PROGRAMS_PER_MODULE] for at in range(0, len(programs), PROGRAMS_PER_MODULE)]


def run_batch(judge: Judge, seeds: range, arguments: argparse.Namespace) -> Tally:
    programs = [random_ptx.program(seed, sm_of(judge.arch or "sm_90")) for seed in seeds]
    for module in modules(programs):
        judge.prepare(module)
    tally = Tally()
    by_setting = defaultdict(list)
    for program in programs:
        tally.sizes.append(program.instructions())
        tally.features.update(program.features)
        for name in arguments.settings or [drawn_setting(program.seed, arguments.round)]:
            by_setting[name].append(program)
    for name, chosen in sorted(by_setting.items(), reverse=True) if not arguments.prepare else ():
        for module in modules(chosen):
            tally.compilations[name] += len(module)
            tally.findings += judge.findings(module, Setting(name, tuple(arguments.flag)), arguments.stop)
            if arguments.stop and tally.seeds(failures=True):
                return tally
    return tally


def report(judge: Judge, finding: Finding, keep: Path | None) -> None:
    seeds = " with ".join(str(each.seed) for each in finding.programs)
    print(f"seed {seeds}, {finding.setting.name}, {finding.step}: {finding.message}", flush=True)
    if keep and finding.is_failure:
        keep.mkdir(parents=True, exist_ok=True)
        note = f"// {' '.join(finding.setting.flags())}: {finding.step}\n"
        (keep / f"{finding.programs[0].seed}.ptx").write_text(note + random_ptx.module(judge.reduced(finding)))


def setting_names(text: str) -> list[str]:
    if not re.fullmatch(r"O[0-5](-r\d+)?(,O[0-5](-r\d+)?)*", text):
        raise argparse.ArgumentTypeError("expected a list such as O0,O3,O3-r24")
    return text.split(",")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("expected 1 or more")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_bin_option(parser)
    add_arch_option(parser)
    add_cache_option(parser)
    parser.add_argument("--compiler", type=Path, help="another ptxas-ng than that of --bin")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=positive, default=100, help="the number of programs")
    parser.add_argument("--settings", type=setting_names,
                        help="compile each program at each of these, such as O0,O3,O3-r24, not at one drawn setting")
    parser.add_argument("--round", type=int, default=0, help="draw other settings, and other orders of threads")
    parser.add_argument("--flag", action="append", default=[], help="a further flag for ptxas-ng, as --flag=-g")
    parser.add_argument("--keep", type=Path, help="a folder for the reduced programs that fail")
    parser.add_argument("--stop", action="store_true", help="stop at the first failure")
    parser.add_argument("--prepare", action="store_true", help="only put the results of ptxas into the cache")
    parser.add_argument("--print", action="store_true", help="only print the programs, as one module")
    parser.add_argument("-v", "--verbose", action="store_true", help="count sizes, features and settings")
    parser.add_argument("-j", "--jobs", type=positive, default=2)
    arguments = parser.parse_args()
    if arguments.first < 0 or arguments.round < 0:
        parser.error("seeds and rounds start at 0")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    seeds = range(arguments.first, arguments.first + arguments.count)
    if arguments.print:
        print(random_ptx.module([random_ptx.program(seed) for seed in seeds]), end="")
        return 0
    compiler = arguments.compiler or arguments.bin / "ptxas-ng"
    judge = Judge(arguments.bin.absolute(), compiler.absolute(), ResultCache(arguments.cache, arguments.arch),
                  arguments.round + 1, arguments.arch)
    size = min(PROGRAMS_PER_BATCH, -(-len(seeds) // arguments.jobs))
    total = Tally()
    pool = ThreadPoolExecutor(arguments.jobs)
    try:
        for tally in pool.map(lambda at: run_batch(judge, seeds[at:at + size], arguments), range(0, len(seeds), size)):
            total.add(tally)
            for finding in tally.findings:
                report(judge, finding, arguments.keep)
            if arguments.stop and total.seeds(failures=True):
                print("random: stopped at the first failure")
                return 1
    finally:
        pool.shutdown(cancel_futures=True)
    if arguments.verbose:
        print(total.describe())
    if arguments.prepare:
        return 0
    failed = total.seeds(failures=True)
    apart = total.seeds(failures=False) - failed
    passed = len(seeds) - len(failed) - len(apart)
    print(f"random: {passed} passed, {len(failed)} failed, {len(apart)} without a reference; "
          f"{total.compilations.total()} compilations")
    return 1 if failed else 0 if passed else 2


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(2)

#!/usr/bin/env python3
"""Compiles seeded random kernels with ptxas-ng and ptxas, and compares what they leave on the emulator.

A program that fails is reduced, and written to the --keep folder.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import random_ptx
from programs import add_bin_option, compare_launches, require, run

SETTINGS = {"O0": ["-O0"], "O1": ["-O1"], "O2": ["-O2"], "O3": ["-O3"], "O0-r24": ["-O0", "--maxrregcount=24"],
            "O3-r24": ["-O3", "--maxrregcount=24"]}
COMMON_FLAGS = ["-arch=sm_90", "--fmad=false"]
PROGRAMS_PER_MODULE = 10


@dataclass(frozen=True)
class Finding:
    setting: str
    step: str
    message: str


@dataclass(frozen=True)
class Judge:
    bin_folder: Path

    def finding(self, programs: list[str], settings: list[str]) -> Finding | None:
        with tempfile.TemporaryDirectory() as scratch:
            ptx, ours, theirs = (Path(scratch) / name for name in ("random.ptx", "ours.cubin", "theirs.cubin"))
            ptx.write_text(random_ptx.module(programs))
            # ptxas has faults of its own when it optimises, so its unoptimised code is the reference.
            reference = run([require("ptxas"), *COMMON_FLAGS, "-O0", ptx, "-o", theirs])
            if reference.status != 0:
                return Finding(settings[0], "ptxas", reference.summary())
            for setting in settings:
                if found := self.judge_setting(setting, ptx, ours, theirs):
                    return found
        return None

    def judge_setting(self, setting: str, ptx: Path, ours: Path, theirs: Path) -> Finding | None:
        flags = [*COMMON_FLAGS, *SETTINGS[setting], "--verify-each"]
        compiled = run([require(self.bin_folder / "ptxas-ng"), *flags, ptx, "-o", ours])
        if compiled.status != 0:
            return Finding(setting, "compile", compiled.summary())
        checked = run([require(self.bin_folder / "cubin-check"), "--strict", ours])
        if checked.status != 0:
            return Finding(setting, "check", checked.summary())
        records, result = compare_launches(self.bin_folder, ptx, ours, theirs)
        wrong = [record for record in records if record["verdict"] != "same"]
        if wrong or not records:
            kind, text = (wrong[0]["verdict"], str(wrong[0])) if wrong else ("run", result.summary())
            return Finding(setting, kind, text)
        return None

    def reduce(self, program: str, finding: Finding) -> str:
        """Deletes runs of removable lines, ever shorter, for as long as the same step fails."""
        lines = program.splitlines(keepends=True)
        span = len(lines)
        while span > 1:
            span = (span + 1) // 2
            start = 0
            while removable := [n for n, line in enumerate(lines) if random_ptx.REMOVABLE in line][start:start + span]:
                shorter = [line for number, line in enumerate(lines) if number not in removable]
                found = self.finding(["".join(shorter)], [finding.setting])
                if found and found.step == finding.step:
                    lines = shorter
                else:
                    start += span
        return "".join(lines)

    def failures(self, seeds: range, settings: list[str]) -> list[tuple[int, Finding]]:
        together = self.finding([random_ptx.program(seed) for seed in seeds], settings)
        if together is None:
            return []
        alone = [(seed, self.finding([random_ptx.program(seed)], settings)) for seed in seeds]
        return [(seed, found) for seed, found in alone if found] or [(seeds[0], together)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_bin_option(parser)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="the number of programs")
    parser.add_argument("--settings", default="O0,O1,O3,O3-r24", help=f"any of {','.join(SETTINGS)}")
    parser.add_argument("--keep", type=Path, help="a folder for the reduced programs that fail")
    parser.add_argument("-j", "--jobs", type=int, default=2)
    arguments = parser.parse_args()
    judge = Judge(arguments.bin)
    seeds = range(arguments.first, arguments.first + arguments.count)
    batches = [seeds[start:start + PROGRAMS_PER_MODULE] for start in range(0, len(seeds), PROGRAMS_PER_MODULE)]
    failed = 0
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for failures in pool.map(lambda batch: judge.failures(batch, arguments.settings.split(",")), batches):
            for seed, finding in failures:
                failed += 1
                print(f"seed {seed}, {finding.setting}, {finding.step}: {finding.message}", flush=True)
                if arguments.keep:
                    arguments.keep.mkdir(parents=True, exist_ok=True)
                    reduced = judge.reduce(random_ptx.program(seed), finding)
                    (arguments.keep / f"{seed}.ptx").write_text(random_ptx.module([reduced]))
    print(f"random: {len(seeds) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

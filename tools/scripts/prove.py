#!/usr/bin/env python3
"""Gathers the evidence of docs/verification.md from a folder of PTX and of cubins that ptxas made.

Exit status: 0 fine, 1 a finding or a missed goal, 2 trouble.
"""

import argparse
import json
import os
import random
import re
import statistics
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Callable

from programs import References, Result, add_arch_option, add_bin_option, add_cache_option, require, retargeted, run

CONCLUSIVE_GOAL = 0.7
LONG_TIME_LIMIT_SECONDS = 3600


class Proof:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments = arguments
        self.scratch = scratch
        self.arch = arguments.arch or "sm_90"
        self.flags = [f"-arch={self.arch}", "--fmad=false"]

    def files(self, suffix: str) -> list[Path]:
        """The seeded sample of the folder's files."""
        limit = self.arguments.max_kilobytes
        found = [path for path in sorted(self.arguments.folder.rglob(f"*{suffix}"))
                 if limit is None or path.stat().st_size <= limit * 1000]
        if not found:
            raise OSError(f"{self.arguments.folder} has no suitable {suffix} file")
        count = min(self.arguments.sample or len(found), len(found))
        return sorted(random.Random(self.arguments.seed).sample(found, count))

    def sources(self) -> list[Path]:
        if not self.arguments.arch:
            return self.files(".ptx")
        copies = [retargeted(ptx, self.arch, self.scratch / "ptx" / ptx.name) for ptx in self.files(".ptx")]
        return [ptx for ptx in copies if References(self.arguments.cache).accepts(ptx, self.arch)]

    def ours(self, program: str, *words: str | Path, **environment: str) -> Result:
        return run([require(self.arguments.bin / program), *words], LONG_TIME_LIMIT_SECONDS,
                   environment | {"PTXNG_ARCH": self.arch})

    def shown(self, program: str, *words: str | Path, **environment: str) -> bool:
        result = self.ours(program, *words, **environment)
        print((result.out + result.err).strip(), flush=True)
        return result.status == 0

    def compile(self, ptx: Path, *flags: str) -> tuple[Path, str]:
        """Our cubin, and the complaint if there is none."""
        cubin = Path(tempfile.mkdtemp(dir=self.scratch)) / "ours.cubin"
        result = self.ours("ptxas-ng", *self.flags, *flags, *self.arguments.flag, "--split-compile=1", ptx, "-o", cubin)
        return cubin, f"{ptx.name} {' '.join(flags)}: {result.summary()}" if result.status != 0 else ""

    def each(self, work: Callable[[Path], Any], paths: list[Path]) -> list[Any]:
        with ThreadPoolExecutor(self.arguments.jobs) as pool:
            return list(pool.map(work, paths))

    def encoding(self) -> bool:
        cubins = self.scratch / "cubins"
        cubins.mkdir()
        for number, cubin in enumerate(self.files(".cubin")):
            (cubins / f"{number}.cubin").symlink_to(cubin.resolve())
        codec = self.shown("test-mercury", "[folder]", PTXNG_CUBINS=str(cubins))
        sweep = self.shown("test-ptx", "[forms]", PTXNG_SEED=str(self.arguments.seed),
                           PTXNG_PER_ROW=str(self.arguments.per_row))
        sources = self.sources()
        complaints = [complaint for level in ("-O0", "-O3")
                      for complaint in self.each(lambda ptx: self.compile(ptx, level, "--verify")[1], sources)
                      if complaint]
        print(*complaints, f"{2 * len(sources) - len(complaints)} of {2 * len(sources)} compilations pass --verify, "
              "which refuses what ptxas was never seen to emit", sep="\n")
        return codec and sweep and not complaints

    def timing(self) -> bool:
        source = self.scratch / "probes.ptx"
        probes = Path(__file__).parents[1] / "measure-timing" / "probes.py"
        source.write_text(run([sys.executable, probes, self.arch]).out)
        return self.shown("measure-timing", "--prove", f"--seed={self.arguments.seed}",
                          f"--waits={self.arguments.waits}", *self.files(".cubin"),
                          f"--probes={References(self.arguments.cache).of(source, self.flags)}")

    def auto(self) -> bool:
        references = References(self.arguments.cache)

        def compare(cubin: Path, ptx: Path) -> list[dict[str, Any]]:
            result = self.ours("cubin-run", cubin, "--auto", "--json", "--cache", self.arguments.cache / "launches",
                               "--against", references.of(ptx, [*self.flags, "-O3"]))
            return list(json.loads(result.out)) if result.out else not_run(result.summary())

        def second_opinion(kernel: dict[str, Any], ptx: Path) -> dict[str, Any]:
            """A launch in which the two levels of ptxas disagree has no defined result."""
            if kernel["verdict"] not in ("differs", "fault"):
                return kernel
            theirs = compare(references.of(ptx, [*self.flags, "-O0", f"--entry={kernel['kernel']}"]), ptx)[0]
            launch = kernel["detail"].rpartition("; in ")[2]
            if theirs["verdict"] in ("differs", "fault") and theirs["detail"].endswith(launch):
                return kernel | {"verdict": "inconclusive", "cause": "ptxas -O0 fails the same launch"}
            return kernel

        def judge(ptx: Path) -> list[dict[str, Any]]:
            cubin, complaint = self.compile(ptx, f"-O{self.arguments.level}")
            found = not_run(complaint) if complaint else compare(cubin, ptx)
            cubin.unlink(missing_ok=True)
            doubles = kernels_with_doubles(ptx)
            return [{"file": ptx.name, "doubles": kernel["kernel"] in doubles, **second_opinion(kernel, ptx)}
                    for kernel in found]

        kernels = [kernel for found in self.each(judge, self.sources()) for kernel in found]
        if self.arguments.json:
            self.arguments.json.write_text(json.dumps(kernels, indent=1) + "\n")
        return report_verdicts(kernels)


def not_run(complaint: str) -> list[dict[str, Any]]:
    return [{"kernel": "", "verdict": "not run", "detail": complaint}]


def kernels_with_doubles(ptx: Path) -> set[str]:
    """From sm_103 on, ptxas pads these with NOP, which flatters our count of instructions."""
    parts = re.split(r"\.entry\s+([\w$]+)", ptx.read_text("utf-8-sig", "replace"))
    return {name for name, body in zip(parts[1::2], parts[2::2]) if ".f64" in body}


def share(part: float, whole: float) -> str:
    return f"{part:,} of {whole:,} ({100 * part / max(whole, 1):.1f}%)"


def mean_ratio(kernels: list[dict[str, Any]], name: str) -> str:
    ratios = [max(kernel[name], 1) / max(kernel[f"against_{name}"], 1) for kernel in kernels]
    return f"{statistics.geometric_mean(ratios):.3f}" if ratios else "no kernel"


def report_verdicts(kernels: list[dict[str, Any]]) -> bool:
    same = [kernel for kernel in kernels if kernel["verdict"] == "same"]
    failed = [kernel for kernel in kernels if kernel["verdict"] not in ("same", "inconclusive")]
    for kernel in failed:
        print(f"{kernel['file']} {kernel['kernel']}: {kernel['verdict']}: {kernel.get('detail', '')}")
    print(f"Kernels that differ, fault or did not run: {len(failed)}")
    print(f"Conclusive and the same: {share(len(same), len(kernels))}, "
          f"in {sum(kernel['launches'] for kernel in same):,} launches")
    print(f"Launches of theirs that were set aside: {sum(kernel['inconclusive_launches'] for kernel in same)}")
    for cause, count in Counter(each["cause"] for each in kernels if each["verdict"] == "inconclusive").most_common():
        print(f"Inconclusive, {cause}: {count}")
    executed = sum(kernel["code_executed"] for kernel in same)
    for whose, group in (("all", kernels), ("the conclusive", same)):
        total = sum(kernel.get("code_instructions", 0) for kernel in group)
        print(f"Instructions executed, in {whose} kernels: {share(executed, total)}")
    singles = [kernel for kernel in same if not kernel["doubles"]]
    for name in ("instructions", "cycles") if same else ():
        print(f"Our {name} over ptxas's in each conclusive kernel's first launch, geometric mean: "
              f"{mean_ratio(same, name)}; without 64-bit floats: {mean_ratio(singles, name)}")
    return not failed and len(same) >= CONCLUSIVE_GOAL * len(kernels) > 0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", choices=("encoding", "timing", "auto"))
    parser.add_argument("folder", type=Path, help="as `tools/dev library-code` fills it")
    add_bin_option(parser)
    add_arch_option(parser)
    add_cache_option(parser)
    parser.add_argument("--sample", type=int, help="use only so many files")
    parser.add_argument("--max-kilobytes", type=int, help="leave out larger files")
    parser.add_argument("--seed", type=int, default=1, help="picks the samples")
    parser.add_argument("--flag", action="append", default=[], help="one more flag for ptxas-ng: --flag=--verify")
    parser.add_argument("--per-row", type=int, default=100, help="encoding: instructions from each row of PTX's table")
    parser.add_argument("--waits", type=int, default=20000, help="timing: how many waits to remove; 0 for all")
    parser.add_argument("-O", dest="level", default="3", help="auto: our level")
    parser.add_argument("--json", type=Path, help="auto: a file for each kernel's record from cubin-run")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if getattr(Proof(arguments, Path(scratch)), arguments.question)() else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(2)

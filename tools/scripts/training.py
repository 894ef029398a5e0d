#!/usr/bin/env python3
"""Runs a ptxas-ng that counts its branches on generated PTX, and merges the counts into the release build's profile."""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import random_ptx
import typical_ptx
from goldens import GOLDENS, options_of
from programs import run


def workloads() -> list[tuple[str, list[str]]]:
    """Mostly what real kernels look like. The rest keeps rarer paths from counting as never run."""
    def random_module(seeds: range) -> str:
        return random_ptx.module([random_ptx.program(seed) for seed in seeds])

    generated = [(typical_ptx.module(range(0, 28)), "-arch=sm_90"),
                 (typical_ptx.module(range(40, 47)).replace("sm_90", "sm_80"), "-arch=sm_80"),
                 (typical_ptx.module(range(28, 30)), "-arch=sm_90 --maxrregcount=32 -v"),
                 (typical_ptx.module(range(30, 33)), "-arch=sm_90 -O0"),
                 (typical_ptx.module(range(36, 37)), "-arch=sm_90 -g"),
                 (random_module(range(0, 12)), "-arch=sm_90 -lineinfo"),
                 (random_module(range(12, 16)), "-arch=sm_90 -c")]
    return ([(text, options.split()) for text, options in generated]
            + [(ptx.read_text(), options_of(ptx)) for ptx in sorted(GOLDENS.glob("*.ptx"))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compiler", type=Path)
    parser.add_argument("profdata", type=Path, help="the llvm-profdata of the Clang that built it")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        def count(number: int, workload: tuple[str, list[str]]) -> Path:
            ptx, counts = (Path(scratch, f"{number}.{suffix}") for suffix in ("ptx", "profraw"))
            ptx.write_text(workload[0])
            # Threads would race for the counters, and no two builds would be the same.
            result = run([arguments.compiler, *workload[1], "--split-compile=1", ptx, "-o", ptx.with_suffix(".cubin")],
                         environment={"LLVM_PROFILE_FILE": str(counts)})
            if result.status != 0:
                sys.exit(f"training input {number} does not compile: {result.summary()}")
            return counts

        inputs = workloads()
        counted = pool.map(count, range(len(inputs)), inputs)
        merged = run([arguments.profdata, "merge", "-o", arguments.output, *counted])
    if merged.status != 0:
        sys.exit(f"llvm-profdata: {merged.summary()}")


if __name__ == "__main__":
    main()

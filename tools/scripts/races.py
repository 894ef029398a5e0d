#!/usr/bin/env python3
"""Compiles on several threads with a ptxas-ng that was built with ThreadSanitizer, and compares with one thread.

Without files it generates modules. Exit status: 1 for a race, or if the bytes or the messages differ.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

import random_ptx
import typical_ptx
from programs import add_bin_option, require, run

SETTINGS = [["-v"], ["-O0", "-lineinfo"], ["-c", "-v"], ["-g"], ["--explain", "--verify", "--maxrregcount=32"]]
HELPERS = 6


def calling_module(kernels: int) -> str:
    """Each kernel calls the same recursive functions, which cannot be inlined. The first one gets a warning."""
    functions = "".join(f".func f{number}() {{ .reg .pred p; .reg .u32 r; mov.u32 r, %clock; setp.lt.u32 p, r, 9;\n"
                        f"@p call f{number}; ret; }}\n" for number in range(HELPERS))
    calls = " ".join(f"call f{number};" for number in range(HELPERS))
    entries = [f".entry k{number}() .maxnreg {8 + 16 * number} {{ {calls} ret; }}\n" for number in range(kernels)]
    return typical_ptx.HEADER + functions + "".join(entries)


def generate(folder: Path) -> list[Path]:
    with_calls = [each for seed in range(60) if ".func" in (each := random_ptx.program(seed)).text]
    modules = {"typical": typical_ptx.module(range(3, 8)), "random": random_ptx.module(with_calls),
               "one_caller": calling_module(1), "many_callers": calling_module(8)}
    for name, text in modules.items():
        (folder / f"{name}.ptx").write_text(text)
    return sorted(folder.glob("*.ptx"))


def complaint_about(command: list[str], cubin: Path) -> str:
    outcomes = []
    for threads in (1, 4):
        result = run([*command, f"--split-compile={threads}", "-o", cubin])
        if result.status != 0:
            return f"exit status {result.status} on {threads} threads\n{result.err}"
        outcomes.append((cubin.read_bytes(), re.sub(r"Compile time = .*", "", result.err)))
    return "" if outcomes[0] == outcomes[1] else "the bytes or the messages depend on the number of threads"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, nargs="*")
    add_bin_option(parser)
    arguments = parser.parse_args()
    compiler = require(arguments.bin / "ptxas-ng")
    if "ThreadSanitizer" not in run([compiler, "--version"], environment={"TSAN_OPTIONS": "help=1"}).err:
        sys.exit(f"{compiler} was not built with ThreadSanitizer")
    with tempfile.TemporaryDirectory() as scratch:
        commands = [[compiler, "-arch=sm_90a", *setting, str(ptx)]
                    for ptx in arguments.inputs or generate(Path(scratch)) for setting in SETTINGS]
        complaints = [f"{' '.join(command)}: {complaint}" for command in commands
                      if (complaint := complaint_about(command, Path(scratch, "out.cubin")))]
    print(*complaints, f"{len(commands) - len(complaints)} of {len(commands)} compilations are clean", sep="\n")
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())

"""What the corpus check and the benchmark share: finding and running programs."""

import argparse
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

TIME_LIMIT_SECONDS = 300


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str

    def summary(self) -> str:
        lines = (self.err + self.out).strip().splitlines()
        return lines[0][:240] if lines else f"exit status {self.status}"


def run(command: Sequence[str | Path]) -> Result:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=TIME_LIMIT_SECONDS)
    except subprocess.TimeoutExpired:
        return Result(-1, "", f"no result after {TIME_LIMIT_SECONDS} s")
    return Result(done.returncode, done.stdout, done.stderr)


def require(program: str | Path) -> str:
    """The path of a program that the script cannot do without."""
    found = shutil.which(program)
    if found is None:
        print(f"{program} was not found", file=sys.stderr)
        sys.exit(2)
    return str(found)


def add_bin_option(parser: argparse.ArgumentParser) -> None:
    default = Path(__file__).resolve().parents[2] / "build" / "bin"
    parser.add_argument("--bin", type=Path, default=default, help="the folder of our programs (default: build/bin)")


def count_launch_lines(ptx: Path) -> int:
    return sum(line.startswith("// launch:") for line in ptx.read_text("utf-8-sig", "replace").splitlines())


def compare_launches(bin_folder: Path, ptx: Path, ours: Path, theirs: Path) -> tuple[list[dict[str, Any]], Result]:
    """One record of cubin-run per launch line, or none if it could not run them."""
    result = run([require(bin_folder / "cubin-run"), ours, "--launches", ptx, "--against", theirs, "--json"])
    return (json.loads(result.out) if result.status in (0, 1) else []), result

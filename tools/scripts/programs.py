"""What the corpus check and the benchmark share: finding and running programs."""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Sequence

TIME_LIMIT_SECONDS = 300


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str

    def summary(self) -> str:
        lines = (self.err + self.out).strip().splitlines()
        return lines[0][:240] if lines else f"exit status {self.status}"


def run(command: Sequence[str | Path], seconds: int = TIME_LIMIT_SECONDS,
        environment: dict[str, str] | None = None) -> Result:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=seconds,
                              env=os.environ | (environment or {}))
    except subprocess.TimeoutExpired:
        return Result(-1, "", f"no result after {seconds} s")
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


def add_cache_option(parser: argparse.ArgumentParser) -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ptxas-ng"
    parser.add_argument("--cache", type=Path, default=cache, help="where ptxas's cubins stay (default: %(default)s)")


def add_arch_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", help="compile for this architecture, such as sm_80, whatever the PTX names")


def sm_of(arch: str) -> int:
    return int(arch.removeprefix("sm_").rstrip("af"))


def retargeted(ptx: Path, arch: str, copy: Path) -> Path:
    """Writes the same PTX for another architecture, older or newer, to `copy`."""
    text = re.sub(rb"(?m)^(\s*\.target\s+)sm_\w+", rb"\g<1>" + arch.encode(), ptx.read_bytes())
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_bytes(re.sub(rb"(?m)^(\s*\.version\s+)(6\.[4-9]|[78]\.\d)", rb"\g<1>9.0", text))
    return copy


class Refusal(SystemExit):
    """Ends the script with its message, unless the caller expects it."""


class References:
    """The cubins of ptxas, kept by its version, the flags and the PTX."""

    def __init__(self, cache: Path) -> None:
        cache.mkdir(parents=True, exist_ok=True)
        self.cache = cache
        self.version = run([require("ptxas"), "--version"]).out
        if "ptxas-ng" in self.version:
            sys.exit("the ptxas on PATH is ptxas-ng, which would be compared with itself")

    def accepts(self, ptx: Path, arch: str) -> bool:
        """Whether the architecture has all that the PTX uses."""
        key = hashlib.sha256(repr((self.version, arch)).encode() + ptx.read_bytes()).hexdigest()
        verdict = self.cache / f"{ptx.stem}.{key[:16]}.status"
        if not verdict.exists():
            try:
                self.of(ptx, [f"-arch={arch}", "--fmad=false", "-O3"])  # Most callers ask for this one next.
                verdict.write_text("0")
            except Refusal:
                verdict.write_text(str(run(["ptxas", f"-arch={arch}", "-c", "-O0", ptx, "-o", os.devnull]).status))
        return verdict.read_text() == "0"

    def of(self, ptx: Path, flags: list[str], name: str = "", finish: Callable[[Path], str] = lambda _: "") -> Path:
        """`finish` may change a new cubin, and returns a complaint if it fails. `name` tells its result apart."""
        key = hashlib.sha256(repr((self.version, flags)).encode() + ptx.read_bytes()).hexdigest()
        cubin = self.cache / f"{name or ptx.stem}.{key[:16]}.cubin"
        if not cubin.exists():
            with tempfile.TemporaryDirectory(dir=self.cache) as folder:
                fresh = Path(folder) / "fresh.cubin"
                result = run(["ptxas", *flags, ptx, "-o", fresh])
                if result.status != 0:
                    raise Refusal(f"ptxas refuses {ptx} {' '.join(flags)}: {result.summary()}")
                if complaint := finish(fresh):
                    sys.exit(f"ptxas's cubin of {ptx}: {complaint}")
                fresh.replace(cubin)
        return cubin


def count_launch_lines(ptx: Path) -> int:
    return sum(line.startswith("// launch:") for line in ptx.read_text("utf-8-sig", "replace").splitlines())


def compare_launches(bin_folder: Path, ptx: Path, ours: Path, theirs: Path) -> tuple[list[dict[str, Any]], Result]:
    """One record of cubin-run per launch line, or none if it could not run them."""
    result = run([require(bin_folder / "cubin-run"), ours, "--launches", ptx, "--against", theirs, "--json"])
    return (json.loads(result.out) if result.status in (0, 1) else []), result

#!/usr/bin/env python3
"""Packs all that the GPU suite needs into one archive: its programs, the cubins of both compilers, and their inputs.

On the machine with the GPU: tar xf gpu-pack.tar.gz && gpu-pack/gpu-suite
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Iterable, Sequence

import corpus
import random_ptx
from fuzz_judge import QUICK_REFERENCE
from programs import References, add_bin_option, add_cache_option, require, run

ROOT = Path(__file__).resolve().parents[2]
MANIFEST_VERSION = 1
MOST_BYTES = 50_000_000
PROGRAMS_PER_MODULE = 32
SETTINGS = {"O3": ["-O3"], "O0": ["-O0"], "r24": ["-O3", "--maxrregcount=24"]}
# Launches of these tests pass stand-ins that no GPU understands, or rely on the emulator's timing.
UNSUITABLE_TESTS = "~[.]~[texture]~[emulator]"
LAUNCH = re.compile(r"^\s*//\s*launch:\s*(.*?)\s*$", re.MULTILINE)


@dataclass(frozen=True)
class Module:
    group: str
    name: str
    reference: str | None
    ours: list[dict[str, str]]
    launches: list[str]


def output_of(command: Sequence[str | Path], environment: dict[str, str] | None = None, seconds: int = 300) -> str:
    result = run(command, seconds, environment)
    if result.status != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{(result.out + result.err)[-3000:]}")
    return result.out


def launch_lines(path: Path) -> list[str]:
    return list(dict.fromkeys(LAUNCH.findall(path.read_text("utf-8-sig", "replace"))))


def full_size_lines(ptx: Path, text: str) -> list[str]:
    rows = [row.partition(": ") for row in (ROOT / "tests" / "gpu" / "full_size.txt").read_text().splitlines()]
    return [line for stem, _, line in rows if stem == ptx.stem and re.search(rf"\.entry\s+{line.split()[0]}\b", text)]


@dataclass(frozen=True)
class Packer:
    bin_folder: Path
    references: References
    folder: Path
    scratch: Path

    def build(self, ptx: Path, stem: str, settings: Iterable[str], flags: list[str],
              reference_flags: list[str]) -> tuple[str, list[dict[str, str]]]:
        ours = [{"setting": name, "path": f"cubins/{stem}.ours-{name}.cubin"} for name in settings]
        for build in ours:
            output_of([require(self.bin_folder / "ptxas-ng"), *flags, *SETTINGS[build["setting"]], ptx, "-o",
                       self.folder / build["path"]])
        reference = f"cubins/{stem}.ptxas.cubin"
        shutil.copyfile(self.references.of(ptx, flags + reference_flags), self.folder / reference)
        return reference, ours

    def with_own_inputs(self, line: str) -> str:
        def copy(found: re.Match[str]) -> str:
            descriptor, path = tempfile.mkstemp(prefix="", dir=self.folder / "inputs")
            os.close(descriptor)
            return f"[]@inputs/{Path(shutil.copy(found[1], path)).name}"
        return re.sub(r"\[\]@([^\s})]+)", copy, line)

    def ptx_file(self, number: int, ptx: Path, name: str) -> tuple[list[Module], list[Module]]:
        """What is to be checked, without fusing, and what is to be timed, with it."""
        text = ptx.read_text("utf-8-sig", "replace")
        target = re.search(r"^\s*\.target\s+sm_(\d+)(a?)(.*\bdebug\b)?", text, re.MULTILINE)
        stem = f"{number}-{re.sub(r'[^A-Za-z0-9_]', '_', ptx.stem)}"
        lines = launch_lines(corpus.launch_file(corpus.Case(name, ptx, [], self.scratch / stem)))
        if not lines or not target or int(target[1]) > 90:
            return [], []
        lines, arch = [self.with_own_inputs(line) for line in lines], f"-arch=sm_90{target[2]}"
        if target[3]:
            unoptimised = self.build(ptx, stem, ["O0"], [arch, "--fmad=false", "-g"], [])
            return [Module("launch lines", name, *unoptimised, lines)], []
        checked = self.build(ptx, stem, SETTINGS, [arch, "--fmad=false"], ["-O3"])
        timed = self.build(ptx, f"{stem}.fused", ["O3"], [arch], ["-O3"])
        return [Module("launch lines", name, *checked, lines)], [
            Module(group, name, *timed, each)
            for group, each in (("full size", full_size_lines(ptx, text)), ("launch lines", lines)) if each]

    def random_programs(self, seeds: range) -> Module:
        stem = f"random{seeds[0]}"
        ptx = self.scratch / f"{stem}.ptx"
        ptx.write_text(random_ptx.module([random_ptx.program(seed) for seed in seeds]))
        cubins = self.build(ptx, stem, SETTINGS, ["-arch=sm_90"], QUICK_REFERENCE)
        return Module("random programs", f"seeds from {seeds[0]}", *cubins, launch_lines(ptx))

    def operations(self, tests: str) -> list[Module]:
        """Runs the tests of tests/execute, which must pass, and takes the cubins and launches that they leave."""
        kept = self.scratch / "kept"
        output_of([require(self.bin_folder / "test-execute"), UNSUITABLE_TESTS + tests],
                  {"PTXNG_KEEP": str(kept), "PTXNG_COMPILERS": "ours,ptxas-O3"}, seconds=3600)

        def take(cubin: Path) -> str:
            return str(Path(shutil.move(cubin, self.folder / "cubins")).relative_to(self.folder))

        modules = []
        for path in sorted(kept.glob("*.launches"), key=lambda path: int(path.stem.removeprefix("module"))):
            title = path.read_text().partition("\n")[0].removeprefix("// test: ")
            reference = path.with_suffix(".ptxas-O3.cubin")
            ours = [{"setting": name, "path": take(path.with_suffix(f".ours-{name}.cubin"))} for name in SETTINGS]
            theirs = take(reference) if reference.exists() else None
            modules.append(Module("operations", f"{title} ({path.stem})", theirs, ours, launch_lines(path)))
        if not modules:
            sys.exit(f"no test of tests/execute that matches '{tests}' launches a kernel")
        for path in kept.glob("inputs/*"):
            shutil.move(path, self.folder / "inputs")
        return modules


def ptx_files(paths: list[Path]) -> list[tuple[Path, str]]:
    found = []
    for path in paths:
        if not path.exists():
            sys.exit(f"{path} does not exist")
        found += [(each, str(each.relative_to(path.parent))) for each in sorted(path.rglob("*.ptx")) or [path]
                  if each.is_file()]
    return found


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ptx", nargs="*", type=Path, help="PTX files with launch lines, or folders of them (default: "
                        "those of this repository, and ../shared/corpus if that exists)")
    add_bin_option(parser)
    add_cache_option(parser)
    parser.add_argument("-o", "--output", type=Path, help="the archive (default: gpu-pack.tar.gz in the build folder)")
    parser.add_argument("--random", type=int, default=2000, help="the number of random programs (default: 2000)")
    parser.add_argument("--operations", default="*", help="the tests of tests/execute, as one Catch2 pattern")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    defaults = [ROOT / "examples", ROOT.parent / "shared" / "corpus"]
    arguments.ptx = arguments.ptx or [path for path in defaults if path.exists()]
    arguments.output = arguments.output or arguments.bin.parent / "gpu-pack.tar.gz"
    return arguments


def fill(packer: Packer, arguments: argparse.Namespace) -> list[Module]:
    for name in ("cubins", "inputs"):
        (packer.folder / name).mkdir(parents=True)
    for name in ("gpu-suite", "gpu-worker"):
        output_of([require("strip"), require(arguments.bin / name), "-o", packer.folder / name])
    files, seeds = ptx_files(arguments.ptx), range(arguments.random)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        packed = list(pool.map(lambda each: packer.ptx_file(each[0], *each[1]), enumerate(files)))
        operations = pool.submit(packer.operations, arguments.operations)
        checks = [module for modules, _ in packed for module in modules]
        checks += pool.map(lambda at: packer.random_programs(seeds[at:at + PROGRAMS_PER_MODULE]),
                           seeds[::PROGRAMS_PER_MODULE])
        checks += operations.result()
    timings = sorted((module for _, modules in packed for module in modules), key=lambda module: module.group)
    commit = subprocess.run(["git", "-C", ROOT, "describe", "--always", "--dirty"], capture_output=True,
                            text=True).stdout.strip() if (ROOT / ".git").exists() else "no known commit"
    origin = f"ptxas-ng at {commit}, against ptxas {re.findall(r'V([0-9.]+)', packer.references.version)[0]}"
    (packer.folder / "manifest.json").write_text(json.dumps(
        {"version": MANIFEST_VERSION, "origin": origin, "checks": [asdict(each) for each in checks],
         "timings": [asdict(each) for each in timings]}, indent=1))
    return checks


def main() -> int:
    arguments = parse_arguments()
    arguments.output.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        packer = Packer(arguments.bin, References(arguments.cache), Path(scratch) / "gpu-pack", Path(scratch))
        checks = fill(packer, arguments)
        with tarfile.open(Path(scratch) / "archive", "w:gz", compresslevel=6) as archive:
            archive.add(packer.folder, packer.folder.name)
        size = (Path(scratch) / "archive").stat().st_size
        if size >= MOST_BYTES:
            sys.exit(f"the pack would have {size / 1e6:.1f} MB, and may have {MOST_BYTES / 1e6:.0f}: pack less")
        shutil.move(Path(scratch) / "archive", arguments.output)
    for group in dict.fromkeys(module.group for module in checks):
        print(f"{sum(len(module.launches) for module in checks if module.group == group):6} launches: {group}")
    print(f"{arguments.output}: {size / 1e6:.1f} MB. With a GPU: tar xf {arguments.output.name} && gpu-pack/gpu-suite")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(2)

#!/usr/bin/env python3
"""Compiles a corpus with ptxas-ng and ptxas, and puts the cubins before each judge.

The corpus is a folder of PTX files. A MANIFEST.tsv in it may list them, with the columns path, arch and flags.
Exit status: 0 fine, 1 a finding, 2 trouble.
"""

import argparse
import csv
import os
import re
import struct
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator

from programs import (References, add_arch_option, add_bin_option, add_cache_option, compare_launches,
                      count_launch_lines, require, retargeted, run)

QUICK_PART = "^(basic|clang)/"
SETTINGS = {
    "O0": ["-O0"],
    "O3": ["-O3"],
    "O0-r24": ["-O0", "--maxrregcount=24"],
    "O3-r24": ["-O3", "--maxrregcount=24"],
    "O1": ["-O1"],
    "O2": ["-O2"],
    "O0-c": ["-O0", "-c"],
    "O3-c": ["-O3", "-c"],
    "g": ["-g"],
    "g-r24": ["-g", "--maxrregcount=24"],
    "g-c": ["-g", "-c"],
}
READERS: dict[str, list[str]] = {"nvdisasm": [], "cuobjdump": ["-elf", "-sass", "-res-usage"]}


@dataclass(frozen=True)
class Case:
    name: str
    ptx: Path
    flags: list[str]
    ours: Path


def link(case: Case, cubin: Path) -> str:
    """Turns the object of a -c case into a program, and returns nvlink's complaint if it fails."""
    if "-c" not in case.flags:
        return ""
    unlinked = cubin.replace(cubin.with_suffix(".o"))
    result = run([require("nvlink"), case.flags[0], unlinked, "-o", cubin])
    return f"nvlink: {result.summary()}" if result.status != 0 else ""


def launch_file(case: Case) -> Path:
    """Adds the lines that tests/launches has for a file of this name, in which * stands for its first kernel."""
    more = Path(__file__).resolve().parents[2] / "tests" / "launches" / f"{case.ptx.stem}.txt"
    if not more.exists():
        return case.ptx
    text = case.ptx.read_text("utf-8-sig", "replace")
    first = re.findall(r"\.entry\s+(\w+)", text)[0]
    joined = case.ours.with_suffix(".launches")
    joined.write_text(text + "\n" + more.read_text().replace("launch: *", f"launch: {first}"))
    return joined


def code_sections(cubin: Path) -> list[bytes]:
    data = cubin.read_bytes()
    table, count = struct.unpack_from("<Q12xH", data, 40)
    headers = [struct.unpack_from("<8xQ8xQQ", data, table + 64 * index) for index in range(count)]
    executable = 4
    return [data[start:start + size] for flags, start, size in headers if flags & executable]


class Checker:
    """Each judge yields its findings."""

    def __init__(self, bin_folder: Path, cache: Path, judges: list[str], our_flags: list[str]) -> None:
        self.bin = bin_folder
        self.references = References(cache)
        self.judges = judges
        self.our_flags = our_flags

    def reference(self, case: Case, linked: bool = True) -> Path:
        if "-c" in case.flags and linked:
            return self.references.of(case.ptx, case.flags, f"{case.ptx.stem}.linked", lambda cubin: link(case, cubin))
        return self.references.of(case.ptx, case.flags)

    def compare_containers(self, case: Case) -> Iterator[str]:
        result = run([require(self.bin / "cubin-diff"), "--abi", self.reference(case, linked=False), case.ours])
        if result.status != 0:
            yield f"cubin-diff --abi:\n{result.out}{result.err}"

    def read(self, case: Case, tools: tuple[str, ...] = tuple(READERS)) -> Iterator[str]:
        for tool in tools:
            result = run([require(tool), *READERS[tool], case.ours])
            # cuobjdump says this of any module without code, also one from ptxas.
            if result.status != 0 or result.err.replace("Skipping .debug_frame section, as length was 0", "").strip():
                yield f"{tool}: {result.summary()}"
            elif odd := re.search(r".*(INVALID|\?\?\?).*", result.out):
                yield f"{tool}: {' '.join(odd[0].split())}"

    def check(self, case: Case) -> Iterator[str]:
        for whose, words in (("ours", ["--strict", str(case.ours)]), ("ptxas's", [str(self.reference(case))])):
            result = run([require(self.bin / "cubin-check"), *words])
            if result.status != 0:
                yield f"cubin-check on {whose}: {result.summary()}"

    def execute(self, case: Case) -> Iterator[str]:
        lines = launch_file(case)
        expected = count_launch_lines(lines)
        if expected == 0:
            return
        launches, result = compare_launches(self.bin, lines, case.ours, self.reference(case))
        if len(launches) != expected:
            yield f"cubin-run gave {len(launches)} of {expected} verdicts: {result.summary()}"
        for launch in launches:
            if launch["verdict"] != "same":
                yield f"cubin-run: {launch['kernel']}: {launch['verdict']} {launch.get('cause', '')}"[:240]

    def lines(self, case: Case) -> Iterator[str]:
        bare = case.ours.with_suffix(".bare.ptx")
        bare.write_bytes(re.sub(rb"(?m)^[ \t]*\.(loc|file)\s.*\n", b"", case.ptx.read_bytes()))
        flags = [flag for flag in case.flags if flag != "-lineinfo"]
        cubin = case.ours.with_suffix(".lines.cubin")
        code = []
        for words in ([str(bare)], [str(case.ptx)], [str(case.ptx), "-lineinfo"]):
            result = run([require(self.bin / "ptxas-ng"), *flags, *words, "-o", cubin])
            if result.status != 0:
                yield f"ptxas-ng {' '.join(words)}: {result.summary()}"
                return
            code.append(code_sections(cubin))
        if code[0] != code[1] or code[0] != code[2]:
            yield "line information changes the code"

    def findings(self, case: Case) -> list[str]:
        result = run([require(self.bin / "ptxas-ng"), *case.flags, *self.our_flags, case.ptx, "-o", case.ours])
        if result.status != 0:
            return [f"ptxas-ng: {result.summary()}"]
        # An object goes before these judges as it is, and before all but "abi" once it is linked.
        early = [judge for judge in self.judges if judge == "abi" or (judge == "read" and "-c" in case.flags)]
        late = [judge for judge in self.judges if judge != "abi"]
        found = [finding for judge in early for finding in JUDGES[judge](self, case)]
        if late and (complaint := link(case, case.ours)):
            return [*found, complaint]
        return found + [finding for judge in late for finding in JUDGES[judge](self, case)]


JUDGES: dict[str, Callable[[Checker, Case], Iterator[str]]] = {
    "read": Checker.read,
    "abi": Checker.compare_containers,
    "check": Checker.check,
    "run": Checker.execute,
    "lines": Checker.lines,
    "nvdisasm": lambda checker, case: checker.read(case, ("nvdisasm",)),
}


def choices(valid: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = [word for word in text.split(",") if word]
        if not set(chosen) <= set(valid):
            raise argparse.ArgumentTypeError(f"choose from {','.join(valid)}")
        return chosen

    return parse


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    add_bin_option(parser)
    add_arch_option(parser)
    parser.add_argument("--filter", help=f"a regex for the paths (default: {QUICK_PART} of a manifest, else all)")
    parser.add_argument("--settings", type=choices(list(SETTINGS)), default="O0,O3,O0-r24,O3-r24",
                        help=f"some of {','.join(SETTINGS)} (default: %(default)s)")
    parser.add_argument("--judges", type=choices(list(JUDGES)), default="read,abi,check,run,lines",
                        help="read: nvdisasm and cuobjdump; nvdisasm: that alone, which is far quicker; "
                             "abi: cubin-diff --abi; check: cubin-check; run: cubin-run; "
                             "lines: line information changes no code (default: %(default)s)")
    parser.add_argument("--flag", action="append", default=[], help="one more flag for ptxas-ng: --flag=--verify-each")
    parser.add_argument("--keep", type=Path, help="a folder to leave our cubins in")
    add_cache_option(parser)
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    return parser.parse_args()


def list_files(corpus: Path, pattern: str | None) -> list[dict[str, str]]:
    manifest = corpus / "MANIFEST.tsv"
    if manifest.exists():
        rows = csv.DictReader(manifest.read_text("utf-8-sig").splitlines(), delimiter="\t")
        return [row for row in rows if re.search(QUICK_PART if pattern is None else pattern, row["path"])]
    paths = [str(ptx.relative_to(corpus)) for ptx in sorted(corpus.rglob("*.ptx"))]
    accelerated = re.compile(rb"^\s*\.target\s+sm_90a", re.MULTILINE)
    return [dict(path=path, arch="sm_90a" if accelerated.search((corpus / path).read_bytes()) else "sm_90", flags="")
            for path in paths if re.search(pattern or "", path)]


def list_cases(arguments: argparse.Namespace, output: Path) -> list[Case]:
    rows = list_files(arguments.corpus, arguments.filter)
    folder = arguments.corpus
    if arguments.arch:
        folder, references, count = output / arguments.arch, References(arguments.cache), len(rows)
        rows = [row | {"arch": arguments.arch} for row in rows if references.accepts(
            retargeted(arguments.corpus / row["path"], arguments.arch, folder / row["path"]), arguments.arch)]
        print(f"ptxas takes {len(rows)} of {count} files for {arguments.arch}")
    return [
        Case(name=f"{row['path']} {setting}",
             ptx=folder / row["path"],
             flags=[f"-arch={row['arch']}", *row["flags"].split(), "--fmad=false", *SETTINGS[setting]],
             ours=output / f"{row['path'].removesuffix('.ptx').replace('/', '_')}.{setting}.cubin")
        for row in rows for setting in arguments.settings
        if "-g" not in row["flags"].split() or not re.match("O[1-3]", setting)  # ptxas optimises no debug build.
    ]


def main() -> int:
    arguments = parse_arguments()
    checker = Checker(arguments.bin, arguments.cache, arguments.judges, arguments.flag)
    failed = 0
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(arguments.jobs) as pool:
        output = arguments.keep or Path(scratch)
        output.mkdir(parents=True, exist_ok=True)
        cases = list_cases(arguments, output)
        if not cases:
            print("no file of the corpus matches", file=sys.stderr)
            return 2
        for case, findings in zip(cases, pool.map(checker.findings, cases)):
            failed += bool(findings)
            for finding in findings:
                print(f"{case.name}: {finding}", flush=True)
    print(f"{len(cases) - failed} of {len(cases)} compilations pass ({', '.join(['compile', *arguments.judges])})")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(2)

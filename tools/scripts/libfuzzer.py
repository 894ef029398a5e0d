#!/usr/bin/env python3
"""Fuzzes the compiler and each reader of users' files with libFuzzer, under the sanitizers."""

import argparse
import hashlib
import os
import random
import re
import resource
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator

import random_ptx
from programs import add_bin_option, require

ROOT = Path(__file__).resolve().parents[2]
PHASES = re.findall(r"^[A-Z]+\((\w+),", (ROOT / "src/phases/phases.def").read_text(), re.MULTILINE)
KNOBS = re.findall(r'^KNOB\(\w+, "([\w-]+)", \d+, (\d+)', (ROOT / "src/ori/knobs.def").read_text(), re.MULTILINE)
KERNEL = re.compile(r"^((?:\.visible |\.weak )?\.entry [^;{]*\{\n.*?^\}$)", re.MULTILINE | re.DOTALL)
MOST_KERNELS = 8
VERDICT_KERNEL = (".entry k() { .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<8>; .reg .f32 %f<8>; .reg .b64 %d<4>; "
                  ".reg .f64 %D<4>;\n")


def files(pattern: str, arguments: argparse.Namespace) -> list[Path]:
    return sorted(path for folder in [ROOT / "tests", *arguments.seeds] for path in folder.rglob(pattern))


def verdict_modules() -> Iterator[str]:
    """The odd modules of tests/ptx/verdicts that compile."""
    for table in sorted((ROOT / "tests/ptx/verdicts").glob("*.tsv")):
        for kind, row in re.findall(r"^(?:ok|warn)\S*\t([MK]) (.*)", table.read_text(), re.MULTILINE):
            before, _, text = row.replace("\\n", "\n").rpartition("@@ ")
            body = text if kind == "M" else f"{before}{VERDICT_KERNEL}{text}\n}}"
            yield f".version 9.0\n.target sm_90\n.address_size 64\n{body}\n"


def ptx_seeds(arguments: argparse.Namespace) -> Iterator[bytes]:
    texts = [path.read_text(errors="replace") for path in files("*.ptx", arguments)]
    texts += [random_ptx.module([random_ptx.program(seed)]) for seed in range(60)]
    for text in [*texts, *verdict_modules()]:
        # Each kernel becomes a seed, with all that is no kernel.
        parts = re.split(KERNEL, re.sub(r"//(?! options:).*|\t", " ", text))
        for kernel in parts[1::2][:MOST_KERNELS] or [""]:
            yield ("".join(parts[::2]) + kernel).encode()


def recipe_seeds(arguments: argparse.Namespace) -> Iterator[bytes]:
    yield from (path.read_bytes() for path in files("*.recipe", arguments))
    rng = random.Random(1)
    for index, phase in enumerate(PHASES):
        near, (knob, highest) = PHASES[max(0, index - rng.randrange(12))], rng.choice(KNOBS)
        statement = rng.choice([f"disable {phase}", f"repeat {phase} 3", f"insert {phase} after {near}", f"cpy{index}",
                                f"move {phase} before {near}"])
        yield f"ptxas-ng recipe 1\n{statement}\nkernel r*\nknob {knob}={rng.choice([0, 1, highest])}\n".encode()


def stored(pattern: str) -> Callable[[argparse.Namespace], Iterator[bytes]]:
    return lambda arguments: (path.read_bytes() for path in files(pattern, arguments))


def quoted_words(*tables: str) -> list[str]:
    return [word for table in tables for word in re.findall(r'"([\w.:%]+)"', (ROOT / table).read_text())]


@dataclass(frozen=True)
class Target:
    share: float
    most_bytes: int
    seeds: Callable[[argparse.Namespace], Iterator[bytes]]
    words: list[str]


NUMBERS = ["0", "255", "65536", "4294967295", "18446744073709551615"]
TARGETS = {
    "ptx": Target(0.7, 16000, ptx_seeds, NUMBERS + quoted_words(
        "src/ptx/opcodes.def", "src/ptx/modifiers.def", "src/ptx/special_registers.def", "src/ptx/types.def")),
    "cubin": Target(0.15, 20000, stored("*.cubin"), [".nv.info", ".text."]),
    "ori": Target(0.05, 2000, stored("*.ori"), NUMBERS + ["table 0: ", "from=b", "to=b", " else ", "offset=", ".PHI"]),
    "recipe": Target(0.06, 600, recipe_seeds, NUMBERS + PHASES + [f"{name}=" for name, _ in KNOBS]),
    "profile": Target(0.04, 2000, stored("*.profile"), NUMBERS + ["kernel rows warps "]),
}


def fuzz(name: str, seconds: int, arguments: argparse.Namespace) -> None:
    """Adds to the target's corpus, to the findings and to the log."""
    target, work = TARGETS[name], arguments.work
    corpus = work / "corpus" / name
    if not corpus.exists():
        corpus.mkdir(parents=True)
        for seed in target.seeds(arguments):
            if len(seed) <= target.most_bytes:
                (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    (work / f"{name}.dict").write_text("".join(f'"{word}"\n' for word in target.words))
    command = [require(arguments.bin / "libfuzzer"), f"--target={name}", f"--findings={work}/findings", corpus,
               f"-artifact_prefix={work}/findings/{name}-", f"-dict={work}/{name}.dict",
               f"-max_len={target.most_bytes}", f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=2048",
               "-len_control=0", "-mutate_depth=3", "-reload=0", "-print_funcs=0", "-print_final_stats=1"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with (work / f"{name}.log").open("w") as log:
        subprocess.run(command, stderr=log, env={"UBSAN_OPTIONS": "print_stacktrace=1"} | dict(os.environ))
    spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    printed = (work / f"{name}.log").read_text(errors="replace")
    inputs, edges = (["0", *re.findall(pattern, printed)][-1] for pattern in (r"executed_units: (\d+)", r"cov: (\d+)"))
    line = f"{name}\t{spent:.0f} CPU seconds\t{inputs} inputs\t{edges} edges"
    print(line, *re.findall(r"^(?:finding|SUMMARY).*", printed, re.MULTILINE), sep="\n", flush=True)
    with (work / "runs.tsv").open("a") as runs:
        print(line, file=runs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"some of {', '.join(TARGETS)} (default: all)")
    parser.add_argument("--minutes", type=float, default=10, help="for all targets together (default: %(default)s)")
    parser.add_argument("--seeds", type=Path, action="append", default=[],
                        help="a folder with more PTX and cubins for a new corpus")
    parser.add_argument("--work", type=Path, help="for the corpus, logs and findings (default: beside the programs)")
    add_bin_option(parser)
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"no target {unknown.pop()}")
    arguments.work = arguments.work or arguments.bin.parent / "fuzzing"
    (arguments.work / "findings").mkdir(parents=True, exist_ok=True)
    names = arguments.targets or list(TARGETS)
    for name in names:
        share = TARGETS[name].share / sum(TARGETS[each].share for each in names)
        fuzz(name, max(1, round(60 * arguments.minutes * share)), arguments)
    findings = sorted((arguments.work / "findings").iterdir())
    for path in findings:
        print(f"open: {arguments.bin}/libfuzzer --target={path.name.split('-')[0]} {path}")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())

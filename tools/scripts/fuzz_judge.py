"""Decides whether ptxas-ng compiled random programs rightly. Many share a module; only a suspect is compiled alone."""

import hashlib
import json
import re
import sqlite3
import tempfile
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

from programs import References, Result, require, retargeted, run
from random_ptx import HEADER, Program, module
from random_ptx.reducer import reduce

# This takes ptxas a third of the time of -O0, which has the last word if the results differ.
QUICK_REFERENCE = ["-Ofc", "max"]
STEP_BUDGET = 1_000_000
SECONDS_PER_STEP = 60


@dataclass(frozen=True)
class Setting:
    name: str
    extra_flags: tuple[str, ...] = ()

    def flags(self) -> list[str]:
        level, _, registers = self.name.partition("-r")
        return [f"-{level}", *([f"--maxrregcount={registers}"] if registers else []), *self.extra_flags]


@dataclass(frozen=True)
class Finding:
    programs: tuple[Program, ...]  # Several if they fail only together.
    setting: Setting
    step: str  # compile, fault, differs, or reference: ptxas gave no result that could be trusted.
    message: str

    @property
    def is_failure(self) -> bool:
        return self.step != "reference"

    def kind(self) -> str:
        """What a reduced program must keep: the step, and the first words of the cause without its numbers."""
        return self.step + ("" if self.step == "differs" else re.sub(r"\S*[\d/]\S*", "", self.message)[:30])


class ResultCache:
    """The digests of what ptxas's code leaves in memory, by a hash of its version and the program."""

    def __init__(self, folder: Path, arch: str | None = None) -> None:
        self.context = hashlib.sha256((References(folder).version + HEADER + (arch or "")).encode()).digest()
        self.lock = threading.Lock()
        self.database = sqlite3.connect(folder / "random-results-1.sqlite", timeout=120, check_same_thread=False)
        self.database.execute("CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, digest TEXT) WITHOUT ROWID")

    def key(self, program: Program) -> bytes:
        code = re.sub(r" //[-+] .*", "", program.text)
        return hashlib.sha256(self.context + code.encode()).digest()[:16]

    def get(self, program: Program) -> str | None:
        with self.lock:
            row = self.database.execute("SELECT digest FROM results WHERE key = ?", [self.key(program)]).fetchone()
        return str(row[0]) if row else None

    def put(self, results: list[tuple[Program, str]]) -> None:
        with self.lock, self.database:
            self.database.executemany("REPLACE INTO results VALUES (?, ?)", [(self.key(a), b) for a, b in results])


class Workbench:
    """A module in a scratch folder, and the programs that work on it."""

    def __init__(self, judge: "Judge", programs: Sequence[Program]) -> None:
        self.judge = judge
        self.folder = tempfile.TemporaryDirectory()
        self.ptx, self.ours, self.theirs = (Path(self.folder.name) / name for name in ("k.ptx", "ours", "theirs"))
        self.ptx.write_text(module(list(programs)))
        self.arch = f"-arch={judge.arch or 'sm_90'}"
        if judge.arch:
            retargeted(self.ptx, judge.arch, self.ptx)

    def __enter__(self) -> "Workbench":
        return self

    def __exit__(self, *_: object) -> None:
        self.folder.cleanup()

    def run_ours(self, name: str, *words: str | Path) -> Result:
        return run([require(self.judge.bin_folder / name), *words], SECONDS_PER_STEP)

    def compile_ours(self, setting: Setting) -> Result:
        return run([require(self.judge.compiler), self.arch, "-w", "--verify", "--split-compile=1",
                    *setting.flags(), self.ptx, "-o", self.ours], SECONDS_PER_STEP)

    def compile_theirs(self, flags: list[str]) -> Result:
        return run([require("ptxas"), self.arch, "-w", *flags, self.ptx, "-o", self.theirs])

    def digests(self, cubin: Path, *flags: str) -> tuple[list[str], Result]:
        result = self.run_ours("launch-digests", cubin, self.ptx, f"--budget={STEP_BUDGET}", *flags)
        return [line.partition("\t")[2] for line in result.out.splitlines()], replace(result, out="")

    def digest_of_ptxas(self, flags: list[str]) -> str:
        result = self.compile_theirs(flags)
        if result.status == 0:
            digests, result = self.digests(self.theirs, "--seed=1")
        return digests[0] if result.status == 0 else f"!{result.summary()}"

    def difference(self) -> str:
        result = self.run_ours("cubin-run", self.ours, "--launches", self.ptx, "--against", self.theirs, "--json")
        return str(json.loads(result.out)[0].get("detail", "")) if result.out else result.summary()


@dataclass(frozen=True)
class Judge:
    bin_folder: Path
    compiler: Path
    cache: ResultCache
    order: int = 1  # Seeds the emulator's order of threads, and its garbage.
    arch: str | None = None

    def prepare(self, programs: Sequence[Program]) -> None:
        """Puts the quick reference of each program into the cache."""
        missing = [each for each in programs if self.cache.get(each) is None]
        if not missing:
            return
        with Workbench(self, missing) as bench:
            digests = bench.digests(bench.theirs)[0] if bench.compile_theirs(QUICK_REFERENCE).status == 0 else []
        if len(digests) == len(missing):
            self.cache.put(list(zip(missing, digests)))
        elif len(missing) > 1:
            self.prepare(missing[:len(missing) // 2])
            self.prepare(missing[len(missing) // 2:])

    def findings(self, programs: Sequence[Program], setting: Setting, first_only: bool = False) -> list[Finding]:
        outcome = self.our_digests(programs, setting)
        if isinstance(outcome, Finding):
            return self.narrow(outcome, first_only)
        found: list[Finding] = []
        for program, digest in zip(programs, outcome):
            if digest.startswith("!") or digest != self.cache.get(program):
                found += self.examine(program, digest, programs, setting)
            if first_only and any(each.is_failure for each in found):
                break
        return found

    def our_digests(self, programs: Sequence[Program], setting: Setting) -> list[str] | Finding:
        with Workbench(self, programs) as bench:
            step, result = "compile", bench.compile_ours(setting)
            if result.status == 0:
                step, (digests, result) = "fault", bench.digests(bench.ours, f"--seed={self.order}")
            if result.status == 0 and len(digests) == len(programs):
                return digests
            return Finding(tuple(programs), setting, step, result.summary().replace(f"{bench.folder.name}/", ""))

    def narrow(self, finding: Finding, first_only: bool) -> list[Finding]:
        """Finds the programs of a module that fail by themselves."""
        programs, half = finding.programs, len(finding.programs) // 2
        found: list[Finding] = []
        for part in (programs[:half], programs[half:]) if half else ():
            if not (first_only and any(each.is_failure for each in found)):
                found += self.findings(part, finding.setting, first_only)
        return found if any(each.is_failure for each in found) else [finding]

    def examine(self, program: Program, digest: str, neighbours: Sequence[Program], setting: Setting) -> list[Finding]:
        """Judges a suspect alone. `digest` is what it gave among its neighbours."""
        if found := self.verdict(program, setting, digest):
            return [found]
        if digest != self.cache.get(program):
            return [Finding(tuple(neighbours), setting, "differs", f"{program.kernel} is wrong only in this module")]
        return []

    def verdict(self, program: Program, setting: Setting, earlier: str = "") -> Finding | None:
        def finding(step: str, message: str) -> Finding:
            return Finding((program,), setting, step, message.removeprefix("!"))

        outcome = self.our_digests([program], setting)
        if isinstance(outcome, Finding):
            return outcome
        if outcome[0].startswith("!"):
            return finding("fault", outcome[0].partition(": ")[2])
        with Workbench(self, [program]) as bench:
            expected = bench.digest_of_ptxas(["-O0"])
            if expected == outcome[0]:
                if earlier:
                    self.cache.put([(program, expected)])
                return None
            if expected.startswith("!"):
                return finding("reference", f"ptxas -O0 gives no result: {expected[1:]}")
            bench.compile_ours(setting)
            difference = bench.difference()
            if bench.digest_of_ptxas(["-O3"]) == outcome[0] and self.our_digests([program], Setting("O0")) == outcome:
                return finding("reference", f"ptxas -O3 agrees with us, and -O0 does not: {difference}")
            return finding("differs", difference)

    def reduced(self, finding: Finding) -> list[Program]:
        def fails(programs: list[Program]) -> bool:
            if len(programs) > 1:
                self.prepare(programs)
                return any(each.kind() == finding.kind() for each in self.findings(programs, finding.setting, True))
            found = self.verdict(programs[0], finding.setting)
            return found is not None and found.kind() == finding.kind()

        programs = list(finding.programs)
        for program in finding.programs:
            others = [each for each in programs if each is not program]
            programs = others if others and fails(others) else programs
        for index, program in enumerate(programs):
            text = reduce(program.text,
                          lambda text: fails([*programs[:index], Program(program.seed, text), *programs[index + 1:]]))
            programs[index] = Program(program.seed, text)
        return programs

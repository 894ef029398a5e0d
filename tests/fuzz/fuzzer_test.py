"""Tests the fuzzer itself: that its programs stay sound when reduced, and that it sees each way to fail."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("PTXNG_BIN", ROOT / "build" / "bin"))
sys.path.insert(0, str(ROOT / "tools" / "scripts"))

import random_ptx  # noqa: E402
from fuzz_judge import Judge, ResultCache, Setting  # noqa: E402
from random_ptx import reducer  # noqa: E402


class Generator(unittest.TestCase):
    def test_a_few_hundred_programs_have_each_feature(self):
        seen = set().union(*(random_ptx.program(seed).features for seed in range(300)))
        self.assertLessEqual({"uniform values in divergent loops", "warp operations under divergence", "spin locks",
                              "carry chains", "guarded writes", "predicate pressure", "register pressure",
                              "irreducible flow", "real calls", "loops over arrays", "comparison chains"}, seen)

    def test_a_seed_gives_the_same_text_in_each_process(self):
        texts = {subprocess.check_output([sys.executable, "-B", ROOT / "tools/scripts/fuzz.py", "--print"],
                                         env=os.environ | {"PYTHONHASHSEED": salt}) for salt in "12"}
        self.assertEqual(len(texts), 1)


@unittest.skipUnless(shutil.which("ptxas") or os.environ.get("CI"), "SKIPPED: this needs NVIDIA's ptxas")
class AgainstPtxas(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def fuzz_with(self, sabotage, *words):
        """`sabotage` is shell code that may end the compiler, or change the file "$ptx" before it is compiled."""
        compiler = self.folder / "compiler"
        compiler.write_text(f'#!/bin/bash\nptx=${{@: -3:1}}\ncp "$ptx" "$ptx.x"\nptx=$ptx.x\n{sabotage}\n'
                            f'exec "{BIN}/ptxas-ng" "${{@:1:$#-3}}" "$ptx" "${{@: -2}}"\n')
        compiler.chmod(0o755)
        done = subprocess.run([sys.executable, "-B", ROOT / "tools/scripts/fuzz.py", "--bin", BIN, "--compiler",
                               compiler, "--cache", self.folder, "--keep", self.folder / "kept", "--stop", "-j1",
                               "--settings=O1", *words], capture_output=True, text=True)
        self.assertEqual(done.returncode, 1, done.stdout + done.stderr)
        kept, = (self.folder / "kept").iterdir()
        return done.stdout, kept.read_text()

    def test_programs_stay_defined_whatever_groups_are_deleted(self):
        programs = []
        for seed in range(150):
            lines, rng = random_ptx.program(seed).text.splitlines(), random.Random(seed)
            groups = sorted(set().union(*map(reducer.groups_of, lines)))
            lines = reducer.without_groups(lines, set(rng.sample(groups, len(groups) // rng.choice([2, 8]))))
            programs.append(random_ptx.Program(seed, "\n".join(reducer.without_unused(lines)) + "\n"))
        judge = Judge(BIN, BIN / "ptxas-ng", ResultCache(self.folder))
        judge.prepare(programs)
        findings = judge.findings(programs, Setting("O3"))
        self.assertEqual([(each.programs[0].seed, each.message) for each in findings], [])

    def test_a_wrong_result_is_reduced(self):
        output, kept = self.fuzz_with('sed -i "s/xor.b32 %r/or.b32 %r/" "$ptx"', "--count=8")
        self.assertIn("differs: argument", output)
        self.assertIn("xor.b32 %r", kept)
        self.assertLess(len(set().union(*map(reducer.groups_of, kept.splitlines()))), 6)

    def test_a_crash_is_reduced(self):
        output, kept = self.fuzz_with('grep -q "brx.idx" "$ptx" && kill -SEGV $$', "--count=30")
        self.assertIn("compile: exit status -11", output)
        self.assertEqual(kept.count(" //- "), 1)

    def test_a_failure_that_needs_two_programs_keeps_both(self):
        output, kept = self.fuzz_with('grep -q " k1(" "$ptx" && grep -q " k4(" "$ptx" && exit 1', "--count=6")
        self.assertIn("compile", output)
        self.assertEqual([line.split()[2] for line in kept.splitlines() if "launch:" in line], ["k1", "k4"])


if __name__ == "__main__":
    unittest.main()

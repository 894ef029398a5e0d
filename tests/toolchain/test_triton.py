"""Triton 3.6, which falls back on another ptxas in silence if it dislikes ours."""
import itertools
import shutil

from support import CALLERS, HERE, OURS, Case


class TritonTest(Case):
    def compile(self, ptxas, sm=90, **variables):
        output = self.call(CALLERS / "triton/bin/python", HERE / "triton_kernel.py", "k.cubin", str(sm),
                           TRITON_PTXAS_PATH=ptxas, TRITON_CACHE_DIR=self.folder / "triton", **variables)
        self.assertEqual(self.results_of("k.cubin", "running_sums", 1024, "i32[64]=0 u64:0 u64:0"),
                         list(itertools.accumulate(i * i for i in range(64))))
        return output

    def test_its_cache_tells_assemblers_and_builds_apart(self):
        ours = self.own_copy() / "ptxas-ng"
        self.compile(shutil.which("ptxas"))
        self.assertEqual(self.tools_of("k.cubin"), {"ptxas"})
        self.compile(ours)
        self.assert_ours("k.cubin")
        self.assertIn('triton_kernel.py", line 14', self.call("nvdisasm", "-g", "k.cubin"))
        mark = self.rebuild(ours)
        self.compile(ours)
        self.assertIn(mark, (self.folder / "k.cubin").read_bytes())

    def test_other_architectures(self):
        for sm in 80, 100, 120:
            self.compile(OURS, sm, TRITON_PTXAS_BLACKWELL_PATH=OURS)
            self.assert_ours("k.cubin")

    def test_its_switches(self):
        output = self.compile(OURS, PTXAS_OPTIONS="--explain", TRITON_DUMP_PTXAS_LOG=1)
        self.assertIn("tl.cumsum(i * i, 0)", output)
        for switch in "DISABLE_PTXAS_OPT", "TRITON_DISABLE_LINE_INFO":
            self.compile(OURS, TRITON_ALWAYS_COMPILE=1, **{switch: 1})
            self.assert_ours("k.cubin")

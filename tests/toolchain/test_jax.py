"""The real XLA, inside jaxlib. Its download is large, so this runs only when it is named."""
import os

from support import CALLERS, HERE, LAUNCHER, OURS, Case


class JaxTest(Case):
    def compile(self, major, status=0):
        self.call(LAUNCHER, "--setup", "shadow")
        return self.call(CALLERS / "jax/bin/python", HERE / "jax_program.py", major, "program", status=status,
                         JAX_PLATFORMS="cpu", TF_CPP_MIN_LOG_LEVEL=0, TF_CPP_VMODULE="subprocess_compilation=2",
                         XLA_FLAGS=f"--xla_gpu_cuda_data_dir='{self.folder}/shadow' "
                                   "--xla_gpu_enable_libnvptxcompiler=false --xla_gpu_enable_libnvjitlink=false")

    def test_accepts_our_version_and_our_cubin(self):
        self.assertIn("shadow/bin/ptxas with version 13.0.88", self.compile(9))
        self.assertIn(b"ptxas-ng", (self.folder / "program").read_bytes())

    def test_reads_our_newest_ptx_version(self):
        """NVIDIA's ptxas gives the same answer, so a script notes that it was ours that ran."""
        script = self.folder / "ptxas"
        script.write_text(f'#!/bin/sh\necho "$@" >>calls\nexec "{OURS}" "$@"\n')
        script.chmod(0o755)
        probe = "from jax_cuda12_plugin._mosaic_gpu_ext import _get_ptxas_isa_version as probe; print(probe())"
        self.assertEqual(self.call(CALLERS / "jax/bin/python", "-c", probe, PATH=f"{self.folder}:{os.environ['PATH']}"),
                         "90\n")
        self.assertIn(".version 99.99", (self.folder / "calls").read_text())

    def test_understands_that_we_lack_an_architecture(self):
        self.assertIn("ptxas does not support CC 8.0", self.compile(8, status=None))

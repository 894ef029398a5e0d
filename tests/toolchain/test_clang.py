"""clang 19's CUDA driver. It reads neither the headers nor the fatbinary of CUDA 13, so those are CUDA 12's."""
from support import CALLERS, HERE, LAUNCHER, OURS, SQUARES, Case

CLANG = ["clang++-19", f"--cuda-path={CALLERS / 'cuda12'}", "--cuda-gpu-arch=sm_90", "-Wno-unknown-cuda-version"]


class ClangTest(Case):
    def test_each_level_and_debug_information(self):
        for words in [], ["-O2", "-g"], ["-O0", "-g"]:
            with self.subTest(words):
                self.assertEqual(self.call(*CLANG, f"--ptxas-path={OURS}", *words, "--cuda-device-only", "-c", "k.cu",
                                           "-o", "k.cubin"), "")
                self.assert_ours("k.cubin")
                self.assertEqual(self.results_of("k.cubin", "squares"), SQUARES)
                self.assertEqual('k.cu", line 3' in self.call("nvdisasm", "-g", "k.cubin"), "-g" in words)

    def test_executable_through_the_launcher(self):
        (self.folder / "k.cu").write_text((self.folder / "k.cu").read_text() + "int main() {}\n")
        output = self.call(LAUNCHER, *CLANG, "-O3", "-Xcuda-ptxas", "-v", "k.cu", "-o", "program",
                           f"-L{CALLERS / 'cuda12/lib'}", "-lcudart_static")
        self.assertIn("Compiling entry function 'squares'", output)
        self.assert_ours("program")
        self.assertEqual(self.results_of("program", "squares"), SQUARES)
        self.call("./program")

    def test_relocatable_code(self):
        for name in "square", "squares":
            self.call(LAUNCHER, *CLANG, "-O2", "-fgpu-rdc", "--cuda-device-only", "-c", HERE / f"project/{name}.cu",
                      "-o", f"{name}.cubin")
        self.call("nvlink", "-arch=sm_90", "square.cubin", "squares.cubin", "-o", "linked.cubin")
        self.assert_ours("linked.cubin")
        self.assertEqual(self.results_of("linked.cubin", "squares"), SQUARES)

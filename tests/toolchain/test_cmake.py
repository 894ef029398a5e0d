"""A CMake project of several files, with CUB, Thrust and device linking."""
from support import HERE, LAUNCHER, SQUARES, Case


class CmakeTest(Case):
    def build(self, generator, flag, target):
        self.call("cmake", "-S", HERE / "project", "-B", "build", "-G", generator,
                  "-DCMAKE_CUDA_ARCHITECTURES=90", flag)
        self.call("cmake", "--build", "build", "--parallel", "4", "--target", target)
        program = f"build/{target}"
        self.assert_ours(program)
        self.assertEqual(self.results_of(program, "squares"), SQUARES)
        self.call(program)
        return program

    def test_launcher(self):
        program = self.build("Ninja", f"-DCMAKE_CUDA_COMPILER_LAUNCHER={LAUNCHER}", "demo")
        self.assertEqual(self.results_of(program, "running_sums"), [i * (i + 1) // 2 for i in range(64)])
        [thrust] = [cubin for cubin in self.cubins_in(program) if b"DeviceReduceKernel" in cubin.read_bytes()]
        self.assert_ours(thrust)

    def test_shadow_toolkit(self):
        self.call(LAUNCHER, "--setup", "shadow")
        self.build("Unix Makefiles", f"-DCMAKE_CUDA_COMPILER={self.folder}/shadow/bin/nvcc", "small")

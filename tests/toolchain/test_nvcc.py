"""The real nvcc, through the launcher."""
from support import HERE, LAUNCHER, SQUARES, Case

PROJECT = HERE / "project"


class NvccTest(Case):
    def nvcc(self, *words, **expected):
        return self.call(LAUNCHER, "nvcc", *words, **expected)

    def test_nvidias_own_objects_are_told_apart(self):
        self.call("nvcc", "-arch=sm_90", "-cubin", "k.cu")
        self.assertEqual(self.tools_of("k.cubin"), {"ptxas"})

    def test_each_kind_of_output(self):
        for output, words in [("k.cubin", ["-cubin", "-arch=sm_90"]),
                              ("k.fatbin", ["-fatbin", "-gencode=arch=compute_80,code=[sm_90,compute_80]"]),
                              ("k.o", ["-c", "-arch=sm_90a", "--threads=2"])]:
            with self.subTest(output):
                self.assertEqual(self.nvcc(*words, "k.cu"), "")
                self.assert_ours(output)
                self.assertEqual(self.results_of(output, "squares"), SQUARES)

    def test_executable_with_device_linking(self):
        sources = [PROJECT / name for name in ("main.cu", "squares.cu", "square.cu")]
        for words in [], ["-G"]:
            with self.subTest(words):
                self.assertEqual(self.nvcc("-arch=sm_90", "-rdc=true", *words, *sources, "-o", "program"), "")
                self.assert_ours("program")
                self.assertEqual(self.results_of("program", "squares"), SQUARES)
                self.call("./program")

    def test_source_lines(self):
        for option in "-lineinfo", "-G":
            with self.subTest(option):
                self.assertEqual(self.nvcc("-arch=sm_90", "-cubin", option, "k.cu"), "")
                self.assert_ours("k.cubin")
                self.assertRegex(self.call("nvdisasm", "-g", "k.cubin"), r'k\.cu", line 3')
                self.assertEqual(self.results_of("k.cubin", "squares"), SQUARES)

    def test_options_reach_us(self):
        output = self.nvcc("-arch=sm_90", "-cubin", "k.cu", "-lineinfo", "-maxrregcount=32", "-fmad=false",
                           "--resource-usage", "--split-compile=2", "-Werror=all-warnings",
                           "-Xptxas", "-O2,-dlcm=cg,--explain", "-Xptxas", "--explain-html=.")
        self.assertIn("with  32 of maxrregcount", output)
        self.assertRegex(output, r"k\.cu:3 .*out\[i\] = i \* i \+ 1;")
        self.assertIn("-O 2 -fmad false", self.call("cuobjdump", "-elf", "k.cubin"))
        self.assertIn("<svg", (self.folder / "k.html").read_text())
        self.assertIn("Unknown option", self.nvcc("-arch=sm_90", "-cubin", "k.cu", "-Xptxas=--nonsense", status=255))

    def test_all_major_architectures_in_one_executable(self):
        sources = [PROJECT / name for name in ("main.cu", "squares.cu", "square.cu")]
        self.assertEqual(self.nvcc("-arch=all-major", "-c", "k.cu"), "")
        # Without the second image, code cannot be derived for a sibling of a Blackwell chip, and the linker says so.
        for line in self.nvcc("-arch=all-major", "-rdc=true", *sources, "-o", "program").splitlines():
            self.assertRegex(line, r"^nvlink warning : Output is limited to run on SM Arch '1[012]0' only")
        self.assert_ours("program")
        cubins = self.cubins_in("program")
        self.assertEqual({cubin.suffixes[-2] for cubin in cubins},
                         {".sm_75", ".sm_80", ".sm_90", ".sm_100", ".sm_110", ".sm_120"})
        for cubin in cubins:
            self.assertEqual(self.results_of(cubin, "squares"), SQUARES, cubin.name)
        self.call("./program")

    def test_the_default_architecture_has_code(self):
        self.assertEqual(self.nvcc("-cubin", "k.cu"), "")
        self.assertIn("code for sm_75", self.call("cuobjdump", "-sass", "k.cubin"))

    def test_modules_without_code(self):
        (self.folder / "host.cu").write_text("__device__ int table[4] = {1, 2, 3, 4};\nint main() {}\n")
        self.assertEqual(self.nvcc("-arch=all-major", "host.cu", "-o", "host"), "")
        self.assert_ours("host")
        self.assertEqual(self.nvcc("-ptx", "-arch=compute_120", "k.cu"), "")
        (self.folder / "bad.cu").write_text('__global__ void k() { asm("mvo.b32 %r1, 1;"); }\n')
        self.assertIn("'mvo'", self.nvcc("-ptx", "-arch=compute_100", "bad.cu", status=255))

    def test_link_time_optimisation_is_announced(self):
        self.assertIn("not with ptxas-ng", self.nvcc("-arch=sm_90", "-dlto", "-dc", "k.cu"))

"""Inputs beyond each limit, and extreme ones within them, under a cap of 2 GiB."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

BIN = Path(os.environ["PTXNG_BIN"])
HEADER = ".version 8.8\n.target sm_90\n.address_size 64\n"
MANY = 100_000


def kernel(body, before=""):
    return f"{HEADER}{before}.visible .entry k() {{ .reg .b32 r; .reg .pred p; {body} ret; }}"


def each(pattern, count):
    return "".join(pattern.format(j) for j in range(count))


class Limits(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.input, self.output = Path(folder.name) / "in.ptx", Path(folder.name) / "out.cubin"

    def capped(self, *command, cap=2 << 30):
        # The limit on CPU time only ends a hang.
        return subprocess.run(["prlimit", f"--as={cap}", "--cpu=60", *command], capture_output=True, text=True)

    def compile(self, *arguments, **caps):
        return self.capped(BIN / "ptxas-ng", "-arch=sm_90", "-o", self.output, *arguments, **caps)

    def check_refused(self, result, message):
        self.assertEqual(result.returncode, 255)
        self.assertIn(message, result.stderr[-500:])
        self.assertFalse(self.output.exists())

    def test_each_limit_is_named(self):
        for message, make in {
            "8000000 statements in a function": lambda: kernel("ret;" * 8_000_001),
            "1000000 nested scopes": lambda: kernel("{" * 1_000_001 + "}" * 1_000_001),
            "1000 nested and ever smaller families": lambda: kernel(
                "".join(f"{{ .reg .b32 x<{2000 - j}>;" for j in range(1002)) + "}" * 1002),
            "branch targets in a function of this size": lambda: kernel(each("T{}: .branchtargets L<5000>;", 500)),
            "10000 messages": lambda: kernel("nonsense;" * MANY),
            "1000000 variables at module scope": lambda: kernel("", each(".global .u32 g{}_<65536>;", 2000)),
            "1000000 functions": lambda: kernel("", each(".extern .func f{}();", 1_000_001)),
            "1000 sections": lambda: kernel("") + each(".section .debug_x{} {{ .b8 1 }}", 1001),
            "16000000 words of registers and parameters": lambda: kernel(each(".param .b8 x{}[400000];", 3000)),
            "local memory past 512 KB": lambda: kernel(".param .b8 x[4000000000]; st.param.u32 [x], r;"),
            "too much global data": lambda: kernel("", ".global .b8 g[400000000000] = {1};"),
        }.items():
            with self.subTest(message):
                self.input.write_text(make())
                self.check_refused(self.compile(self.input), message)

    def test_a_file_that_is_too_large_is_not_read(self):
        self.input.touch()
        os.truncate(self.input, 9 << 30)
        self.check_refused(self.compile(self.input), "exceeds the limit of 2147483648 bytes")
        for option in ("--recipe", "--profile-use"):
            self.check_refused(self.compile(option, self.input), "File too large")
        for program in ("cubin-dis", "cubin-check"):
            result = self.capped(BIN / program, self.input)
            self.assertEqual((result.returncode, result.stderr), (2, f"{program}: {self.input}: File too large\n"))

    def test_running_out_of_memory_is_a_message(self):
        self.check_refused(self.compile("/dev/zero", cap=200 << 20), "Memory allocation failure")
        self.input.write_text(kernel("", ".global .b8 g[4000000000] = {1};"))
        self.check_refused(self.compile(self.input), "Memory allocation failure")
        body = ".reg .b64 a; mov.u64 a, %clock64;" + "div.u64 a, a, a; st.global.u64 [a], a;" * 20_000
        self.input.write_text(HEADER + each(".entry k{}() {{" + body + "}}", 3))
        for threads in ("1", "3"):
            self.check_refused(self.compile(self.input, "--split-compile", threads, cap=150 << 20),
                               "Memory allocation failure")

    def test_extreme_inputs_within_the_limits_compile(self):
        for text in (
            kernel(".reg .v4 .b32 x<2000000000>; mov.u32 r, x1999999999.x;"),
            kernel(".shared .b8 s<2000000000>; st.shared.u8 [s5], r;"),
            kernel("{" * MANY + "@p bra L;" * 1000 + "}" * MANY + "L:"),
            kernel(".reg .b32 x<9>;" + "{ .reg .b32 x<5>;" * MANY + "mov.u32 r, x7;" * MANY + "}" * MANY),
            kernel("mov.u32 r, " + "1 + " * MANY + "1;"),
            kernel("").replace("entry k", "entry k" + "x" * 10 * MANY),
        ):
            with self.subTest(text[len(HEADER) + 50:][:60]):
                self.input.write_text(text)
                result = self.compile(self.input)
                self.assertEqual((result.returncode, result.stderr), (0, ""))


if __name__ == "__main__":
    unittest.main()

"""What ptxas-ng shows on a real pseudo-terminal, and keeps from a pipe."""
import contextlib
import os
import pty
import re
import subprocess
import sys
import tempfile
import unittest

PROGRAM = os.path.abspath(sys.argv.pop(1))
HEADER = ".version 8.5\n.target sm_90\n.address_size 64\n"


def kernel(statement, header=HEADER):
    return (f"{header}.global .u32 counter;\n.entry k(.param .u64 output) {{\n"
            f"  .reg .b32 %r<4>; .reg .b64 %rd<2>; .reg .f32 %f<2>;\nagain:\n  {statement}\n  ret;\n}}\n")


def compile_text(ptx, *options, terminal=True, environment=None):
    with tempfile.TemporaryDirectory() as folder:
        with open(os.path.join(folder, "k.ptx"), "wb") as file:
            file.write(ptx.encode())
        reader, writer = pty.openpty() if terminal else os.pipe()
        process = subprocess.Popen([PROGRAM, "-arch=sm_90", "k.ptx", *options], stderr=writer, cwd=folder,
                                   env={"NO_COLOR": "1"} if environment is None else environment)
        os.close(writer)
        shown = b""
        with contextlib.suppress(OSError):  # A terminal reports its end as an error.
            while chunk := os.read(reader, 65536):
                shown += chunk
        os.close(reader)
        return process.wait(), shown.decode().replace("\r\n", "\n")


# The input, what the caret marks, and a part of the fix.
FAULTS = [
    (kernel("mvo.u32 %r1, 1;"), "mvo", "did you mean 'mov'?"),
    (kernel("ld.globl.u32 %r1, [%rd1];"), ".globl", "did you mean '.global'?"),
    (kernel("mov.u32 %r1, 1; add.u23 %r1, %r1, 1;"), ".u23", "did you mean '.u32'?"),
    (kernel("add.u32 %r1, %r1, %r9;"), "%r9", "'%r<4>' ends at %r3; declare '%r<10>'"),
    (kernel("mov.u64 %rd1, %dr1;"), "%dr1", "did you mean '%rd1'?"),
    (kernel("ld.param.u64 %rd1, [outptu];"), "outptu", "did you mean 'output'?"),
    (kernel("ld.global.u32 %r1, [countr];"), "countr", "did you mean 'counter'?"),
    (kernel("mov.u32 %r1, %lanid;"), "%lanid", "did you mean '%laneid'?"),
    (kernel("bra agian;"), "agian", "did you mean 'again'?"),
    (kernel("add.u32 %r1, %r2, %rd1;"), "add.u32", "%r2 is .b32, %rd1 is .b64"),
    (kernel("popc.u32 %r1, %r1;"), "popc.u32", "its types are among .b32 .b64"),
    (kernel("div.f32 %f1, %f1, %f1;"), "div", "such as '.rn'"),
    (kernel("mov.u32 %r1, 1 // no end"), "ret", "is a ';' missing at the end of line 8?"),
    (kernel("/* ≥ */ add.u32 %r1, %r1, −1;"), "−", "PTX is ASCII"),
    (kernel(".shard .b8 tile[4];"), ".shard", "did you mean '.shared'?"),
    (kernel(".reg .pred %p; elect.sync %r1|%p, 1;", HEADER.replace("8.5", "7.8")), "elect",
     "start the file with '.version 8.0'"),
    (kernel("barrier.cluster.arrive;", HEADER.replace("90", "80")), "barrier.cluster.arrive",
     "write '.target sm_90' on line 2"),
    (kernel("wgmma.fence.sync.aligned;"), "wgmma.fence", "write '.target sm_90a' on line 2, and pass -arch=sm_90a"),
    (kernel("", HEADER.replace("8.5", "7.0")), "sm_90", "start the file with '.version 7.8'"),
    (kernel("", HEADER.replace("8.5", "9.3")), "9.3", "start the file with '.version 9.0'"),
    (kernel("", HEADER.replace("90", "90a")), "sm_90a", "pass -arch=sm_90a"),
    (kernel("call f;", HEADER + ".extern .func f();\n"), "f", "compile with -c"),
    ("\ufeff" + kernel("/* größer */\tmvo.u32 %r1, 1;").replace("\n", "\r\n"), "mvo", "did you mean 'mov'?"),
    (kernel("mov.u32 %r1, 1; " * 50 + "mvo.u32 %r1, 1; " + "mov.u32 %r1, 1; " * 50), "mvo", "did you mean 'mov'?"),
]


class TerminalTest(unittest.TestCase):
    def test_a_whole_message(self):
        self.assertEqual(compile_text(kernel("mvo.u32 %r1, 1;")), (255, (
            "ptxas k.ptx, line 8; error   : Not a name of any known instruction: 'mvo'\n"
            "    8 |   mvo.u32 %r1, 1;\n"
            "      |   ^~~\n"
            "      help: did you mean 'mov'?\n"
            "ptxas fatal   : Ptx assembly aborted due to errors\n")))

    def test_caret_and_fix(self):
        for ptx, culprit, fix in FAULTS:
            with self.subTest(fix=fix):
                status, shown = compile_text(ptx)
                found = re.search(r"^( +\d+ \| .{0,200})\n( +\| *)(\^~*)\n +help: (.*)$", shown, re.MULTILINE)
                self.assertTrue(found, shown)
                self.assertEqual(found[1][len(found[2]):][:len(found[3])], culprit, shown)
                self.assertIn(fix, found[4], shown)
                messages = "".join(line for line in shown.splitlines(True) if line.startswith("ptxas"))
                self.assertEqual(compile_text(ptx, terminal=False), (status, messages))

    def test_options(self):
        for option, fix in (("--arch=sm_90", "'-arch'"), ("-maxregcount=32", "'-maxrregcount'"), ("-e=kk", "'k'"),
                            ("--verbos", "'--verbose'"), ("-arch=sm90", "-arch=sm_75 to")):
            self.assertRegex(compile_text(kernel(""), option)[1], f"help: .*{fix}")
            self.assertNotIn("help", compile_text(kernel(""), option, terminal=False)[1])

    def test_the_line_belongs_to_its_input(self):
        self.assertIn("line 4; error   : Unknown modifier '.u23'\n    4 | .entry b() { mov.u23 %r, 1; }\n",
                      compile_text(kernel(""), "-ias", HEADER + ".entry b() { mov.u23 %r, 1; }")[1])

    def test_colour_comes_only_from_us(self):
        ptx = kernel("mvo.u32 %r1, 1; // \x1b[2J")
        self.assertNotIn("\x1b", compile_text(ptx)[1])
        self.assertNotIn("\x1b", compile_text(ptx, environment={"TERM": "dumb"})[1])
        self.assertEqual(set(re.findall("\x1b[^m]*m", compile_text(ptx, environment={})[1])), {"\x1b[1;32m", "\x1b[0m"})

    def test_progress(self):
        step = "ld.volatile.global.u32 %r1, [%rd1]; div.u32 %r2, %r2, %r1; st.global.u32 [%rd1], %r2;\n"
        count = 200
        # However fast the machine is, kernels of some length take long.
        for steps in (2 << doubling for doubling in range(10)):
            one = kernel(step * steps, "")
            # Each stores to another place, since twins are compiled once.
            ptx = HEADER + "".join(one.replace("counter", f"c{n}").replace("k(", f"k{n}(")
                                   .replace("[%rd1], %r2", f"[%rd1+{4 * n}], %r2") for n in range(count))
            status, shown = compile_text(ptx, "--split-compile=1")
            self.assertEqual(status, 0)
            if re.search(r"ptxas-ng: [1-9]", shown):
                break
        self.assertRegex(shown, rf"^(\r\x1b\[Kptxas-ng: \d+ of (0|{count}) functions, \d+%, \d+\.\d s)+\r\x1b\[K$")
        self.assertEqual(compile_text(ptx, "--split-compile=1", terminal=False), (0, ""))


if __name__ == "__main__":
    unittest.main()

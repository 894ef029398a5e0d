"""What the tests of real callers share. `tools/dev toolchains` installs the callers and sets the two variables."""
import array
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
BIN = Path(os.environ["PTXNG_BIN"]).resolve()
CALLERS = Path(os.environ["PTXNG_CALLERS"]).resolve()
OURS = BIN / "ptxas-ng"
LAUNCHER = BIN / "with-ptxas-ng"

KERNEL = """extern "C" __global__ void squares(int* out) {
  int i = threadIdx.x;
  out[i] = i * i + 1;
}
"""
SQUARES = [i * i + 1 for i in range(64)]


class Case(unittest.TestCase):
    """Each test works in a new folder, whose name has a blank, and has its caches there."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="ptxng ")))
        self.environment = dict(os.environ, XDG_CACHE_HOME=str(self.folder / "cache"))
        (self.folder / "k.cu").write_text(KERNEL)

    def call(self, *words, status=0, **variables):
        """Returns both streams. A status of None stands for any failure."""
        result = subprocess.run([str(word) for word in words], cwd=self.folder, text=True, timeout=600,
                                env=self.environment | {name: str(value) for name, value in variables.items()},
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        expected = result.returncode != 0 if status is None else result.returncode == status
        self.assertTrue(expected, f"{words} gave status {result.returncode}:\n{result.stdout}")
        return result.stdout

    def cubins_in(self, name):
        """Unpacks an object, a fat binary or an executable."""
        unpacked = Path(tempfile.mkdtemp(dir=self.folder))
        self.call("env", "-C", unpacked, "cuobjdump", "-xelf", "all", self.folder / name)
        return sorted(unpacked.glob("*.cubin"))

    def tools_of(self, name):
        """The assemblers that the tool notes of its cubins name."""
        return set(re.findall(r"Tool Name: (\S+)", self.call("cuobjdump", "-elf", name))) - {"nvlink"}

    def assert_ours(self, name):
        self.assertEqual(self.tools_of(name), {"ptxas-ng"}, name)

    def results_of(self, name, kernel, shared_bytes=0, arguments="i32[64]=0"):
        """Runs the kernel on the emulator, and returns its first buffer."""
        cubins = [self.folder / name] if str(name).endswith(".cubin") else self.cubins_in(name)
        [cubin] = [each for each in cubins if f".text.{kernel}\0".encode() in each.read_bytes()]
        dump = Path(tempfile.mkdtemp(dir=self.folder))
        self.call(BIN / "cubin-run", cubin, "--dump", dump,
                  "--launch", f"{kernel} grid=(1,1,1) block=(64,1,1) smem={shared_bytes} args: {arguments}")
        return list(array.array("i", (dump / "arg0.bin").read_bytes()))

    def own_copy(self):
        """A folder with copies of the two programs, which the test may change."""
        copy = self.folder / "own bin"
        copy.mkdir()
        for program in OURS, LAUNCHER:
            shutil.copy2(program, copy)
        return copy

    def rebuild(self, program):
        """Makes another build of the same size and time, and returns the text by which its cubins differ."""
        version = re.search(r"ptxas-ng (\d+\.\d+\.\d+)", self.call(program, "--version"))[1]
        other = re.sub(r"\d", "7", version)
        before = program.stat()
        program.write_bytes(program.read_bytes().replace(f"{version}\0".encode(), f"{other}\0".encode()))
        os.utime(program, ns=(before.st_atime_ns, before.st_mtime_ns))
        self.assertIn(other, self.call(program, "--version"))
        return f"ptxas-ng {other}".encode()

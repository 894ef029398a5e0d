"""Each file that the programs write is replaced whole or left alone."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

BIN = Path(os.environ["PTXNG_BIN"]).resolve()
ROOT = Path(__file__).resolve().parents[2]
SAXPY = ROOT / "examples/saxpy.ptx"
COMPILE = [BIN / "ptxas-ng", "-arch=sm_90"]
OLD = b"what was there before"
# Root may write anywhere, unless it gives that up.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


class Outputs(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)
        self.folder = self.scratch / "out"
        self.folder.mkdir()
        self.cubin = self.scratch / "saxpy.cubin"
        subprocess.run([*COMPILE, "-lineinfo", SAXPY, "-o", self.cubin], check=True)

    def writers(self):
        """For each kind of file: its name, a command that writes it, and the status of a failure."""
        run = [BIN / "cubin-run", self.cubin, "--launches", SAXPY]
        return [
            ("a.cubin", [*COMPILE, SAXPY, "-o", "a.cubin"], 255),
            ("a.html", [*COMPILE, SAXPY, "-o", "/dev/null", "--explain-html=a.html"], 255),
            ("b.html", [*COMPILE, SAXPY, "-o", "/dev/null", "--phases-html=b.html"], 255),
            ("c.html", [BIN / "cubin-diff", self.cubin, self.cubin, "--html=c.html"], 2),
            ("golden.cubin", [BIN / "cubin-diff", "--update", "golden.cubin", self.cubin], 2),
            ("arg2.bin", [*run, "--dump", "."], 2),
            ("a.profile", [*run, "--profile=a.profile"], 2),
        ]

    def run_here(self, command, **options):
        return subprocess.run(command, cwd=self.folder, **{"capture_output": True} | options)

    def contents(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir()}

    def check_failures(self, wrapper, prepare, cause):
        for name, command, status in self.writers():
            with self.subTest(name):
                old = b"ptxas-ng profile 1\n" if name.endswith(".profile") else OLD
                (self.folder / name).write_bytes(old)
                prepare(self.folder / name)
                before = self.contents()
                result = self.run_here([*wrapper, *command])
                self.folder.chmod(0o700)
                self.assertEqual(result.returncode, status, result.stderr)
                self.assertRegex(result.stderr.decode(), cause)
                self.assertEqual(self.contents(), before)
                (self.folder / name).resolve().chmod(0o640)
                self.assertEqual(self.run_here(command).returncode, 0)
                self.assertNotEqual((self.folder / name).read_bytes(), old)
                self.assertEqual((self.folder / name).stat().st_mode & 0o777, 0o640)
            shutil.rmtree(self.folder)
            self.folder.mkdir()

    def test_a_write_that_fails_half_way_leaves_the_old_file(self):
        self.check_failures(["prlimit", "--fsize=40"], lambda path: None, "File too large")

    def test_also_behind_a_link(self):
        self.check_failures(["prlimit", "--fsize=40"], lambda path: path.symlink_to(path.rename(f"{path}.real").name),
                            "File too large")

    def test_an_unwritable_folder_or_file_is_left_alone(self):
        for prepare in (lambda path: path.parent.chmod(0o500), lambda path: path.chmod(0o400)):
            self.check_failures(UNPRIVILEGED, prepare, "could not be opened|Permission denied")

    def test_a_full_device_is_a_failure(self):
        result = self.run_here([*COMPILE, SAXPY, "-o", "/dev/full"])
        self.assertEqual((result.returncode, result.stderr.decode()), (
            255, "ptxas fatal   : Output file '/dev/full' could not be written: No space left on device\n"))
        for command, status in [([*COMPILE, "--help"], 255), ([*COMPILE, "--list-phases"], 255),
                                ([BIN / "cubin-dis", self.cubin], 2), ([BIN / "cubin-check", "--json", self.cubin], 2),
                                ([BIN / "cubin-diff", "--json", self.cubin, self.cubin], 2),
                                ([BIN / "cubin-run", self.cubin, "--launches", SAXPY], 2)]:
            with self.subTest(command), open("/dev/full", "w") as full:
                self.assertEqual(subprocess.run(command, stdout=full, stderr=subprocess.PIPE).returncode, status)

    def test_devices_and_pipes_are_written_through(self):
        command, expected = [*COMPILE, "-lineinfo", SAXPY, "-o"], self.cubin.read_bytes()
        self.assertEqual(self.run_here([*command, "/dev/null"]).returncode, 0)
        self.assertTrue(Path("/dev/null").is_char_device())
        self.assertEqual(self.run_here([*command, "/dev/stdout"]).stdout, expected)
        with (self.folder / "redirected").open("w+b") as file:
            subprocess.run([*command, "/dev/stdout"], stdout=file, check=True)
            self.assertEqual(file.read(), expected)
        os.mkfifo(self.folder / "pipe")
        with subprocess.Popen([*command, self.folder / "pipe"]) as process:
            self.assertEqual((self.folder / "pipe").read_bytes(), expected)
        self.assertEqual(process.returncode, 0)
        reader, writer = os.pipe()
        os.close(reader)
        result = subprocess.run([*command, "/dev/stdout"], stdout=writer, stderr=subprocess.PIPE)
        os.close(writer)
        self.assertEqual((result.returncode, result.stderr[-12:]), (255, b"Broken pipe\n"))

    def test_a_long_name_and_a_dangling_link_work(self):
        (self.folder / "link").symlink_to("x" * 255)
        self.assertEqual(self.run_here([*COMPILE, "-lineinfo", SAXPY, "-o", "link"]).returncode, 0)
        self.assertEqual(self.contents(), dict.fromkeys(["link", "x" * 255], self.cubin.read_bytes()))

    def is_writing(self, process):
        with contextlib.suppress(OSError):
            return any(link.readlink().parent == self.folder for link in Path(f"/proc/{process.pid}/fd").iterdir())

    def test_a_kill_during_the_write_leaves_no_partial_file(self):
        large = self.scratch / "large.ptx"
        large.write_text(".version 8.8\n.target sm_90\n.address_size 64\n.global .b8 g[40000000] = {1};\n")
        subprocess.run([*COMPILE, large, "-o", self.cubin], check=True)
        for fatal in (signal.SIGKILL, signal.SIGINT):
            (self.folder / "a.cubin").write_bytes(OLD)
            with subprocess.Popen([*COMPILE, large, "-o", self.folder / "a.cubin"]) as process:
                while process.poll() is None and not self.is_writing(process):
                    pass
                process.send_signal(fatal)
            self.assertIn("a.cubin", self.contents())
            self.assertTrue(set(self.contents().values()) <= {OLD, self.cubin.read_bytes()})


if __name__ == "__main__":
    unittest.main()

"""with-ptxas-ng itself: making shadow toolkits, and what it refuses."""
import os
import subprocess
from pathlib import Path

from support import BIN, LAUNCHER, Case


def listing(folder):
    return sorted((str(path), path.lstat().st_mtime_ns, path.lstat().st_size) for path in folder.rglob("*"))


class SetupTest(Case):
    def setUp(self):
        """The toolkit that the tests put at risk is one of links, with a script for NVIDIA's ptxas."""
        super().setUp()
        plan = self.call("nvcc", "--dryrun", "-c", "k.cu")
        real = Path(plan.split("_HERE_=")[1].splitlines()[0])
        self.toolkit = self.folder / "real cuda"
        (self.toolkit / "bin").mkdir(parents=True)
        for entry in [*real.parent.iterdir(), *real.iterdir()]:
            if entry != real and entry.name != "ptxas":
                (self.toolkit / entry.relative_to(real.parent)).symlink_to(entry)
        self.script(self.toolkit / "bin/ptxas", "echo the installed ptxas ran; exit 1")
        self.nvcc = self.toolkit / "bin/nvcc"

    def script(self, path, text):
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)

    def assert_compiles(self, *nvcc):
        self.assertEqual(self.call(*nvcc, "-arch=sm_90", "-cubin", "k.cu"), "")
        self.assert_ours("k.cubin")

    def test_reruns_keep_the_toolkit_and_the_users_files(self):
        before = listing(self.toolkit)
        shadow = self.folder / "new/my shadow"
        self.call(LAUNCHER, "--setup", "new/my shadow", self.nvcc)
        (shadow / "notes").write_text("mine")
        (shadow / "bin/tool").symlink_to("/bin/true")
        # A link here must be replaced, not written through.
        (shadow / "bin/ptxas").unlink()
        (shadow / "bin/ptxas").symlink_to(self.toolkit / "bin/ptxas")
        self.call(LAUNCHER, "--setup", shadow, PATH=f"{shadow}/bin:{os.environ['PATH']}")
        self.assertEqual(listing(self.toolkit), before)
        self.assertEqual((shadow / "notes").read_text(), "mine")
        self.assertTrue((shadow / "bin/tool").exists())
        self.assertEqual(os.readlink(shadow / "bin/nvlink"), str(self.toolkit / "bin/nvlink"))
        self.assert_compiles(shadow / "bin/nvcc")

        self.call(LAUNCHER, "--setup", shadow)
        self.assertNotIn(str(self.toolkit), os.readlink(shadow / "bin/nvlink"))

    def test_refuses_what_is_not_its_own(self):
        (self.folder / "link").symlink_to(self.toolkit)
        (self.folder / "work").mkdir()
        (self.folder / "work/.hidden").touch()
        self.script(self.folder / "adding-nvcc", f'exec "{self.nvcc}" -Xptxas -O1 "$@"')
        before = listing(self.folder)
        for words, message in [(["real cuda", self.nvcc], "part of the installed toolkit"),
                               (["link/bin/new", self.nvcc], "part of the installed toolkit"),
                               (["real cuda"], "not made by with-ptxas-ng"),
                               (["work"], "not made by with-ptxas-ng"),
                               (["k.cu"], "not a folder"),
                               (["a:b"], "cannot work in a folder"),
                               (["new", "true"], "not the nvcc of a CUDA toolkit"),
                               (["new", "no-such-nvcc"], "was not found"),
                               (["new", "./adding-nvcc"], "adds options"),
                               ([""], "usage")]:
            self.assertIn(message, self.call(LAUNCHER, "--setup", *words, status=2))
        self.assertIn("neither nvcc nor clang", self.call(LAUNCHER, "true", status=2))
        self.assertEqual(listing(self.folder), before)

    def test_launcher_sees_through_a_script_and_starts_many_times_at_once(self):
        self.script(self.folder / "nvcc", f'exec "{self.nvcc}" "$@"')
        jobs = [subprocess.Popen([LAUNCHER, self.folder / "nvcc", "--version"], env=self.environment, text=True,
                                 stdout=subprocess.PIPE, stderr=subprocess.STDOUT) for _ in range(6)]
        outputs = {job.communicate()[0] for job in jobs}
        self.assertEqual([job.returncode for job in jobs], [0] * 6, outputs)
        [output] = outputs
        self.assertIn("with ptxas-ng/", output)
        self.assert_compiles(LAUNCHER, "./nvcc")

    def test_says_when_the_copy_is_out_of_date_or_missing(self):
        copy = self.own_copy()
        self.call(copy / "with-ptxas-ng", "--setup", "shadow")
        os.utime(copy / "ptxas-ng")
        self.assertNotIn("warning", self.call("shadow/bin/nvcc", "--version"))
        self.rebuild(copy / "ptxas-ng")
        self.assertIn("has changed", self.call("shadow/bin/nvcc", "--version"))
        (self.folder / "shadow/bin/ptxas").unlink()
        self.assertIn("is missing", self.call("shadow/bin/nvcc", "-cubin", "k.cu", status=2))

    def test_works_when_installed(self):
        for part in "ptxas-ng", "with-ptxas-ng":
            self.call("cmake", "--install", BIN.parent / "tools" / part, "--prefix", self.folder / "my prefix")
        (self.folder / "linked").symlink_to("my prefix/bin/with-ptxas-ng")
        self.assert_compiles("./linked", "nvcc")

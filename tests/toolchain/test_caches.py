"""Builds under ccache and sccache: a miss, a hit, and never the object of another assembler."""
import json
import socket

from support import CALLERS, LAUNCHER, Case
from test_clang import CLANG

NVCC = ["nvcc", "-arch=sm_90"]


class Scenarios:
    """`cache` names the program, and `hits` counts the times that it has spared the assembler."""

    def compile(self, *words, hit):
        before = self.hits()
        (self.folder / "k.o").unlink(missing_ok=True)
        self.call(*words, "-c", "k.cu", "-o", "k.o")
        self.assertEqual(self.hits() - before, int(hit), words)
        [cubin] = self.cubins_in("k.o")
        return cubin.read_bytes()

    def switch(self, compiler, ours, update):
        copy = self.own_copy()
        update(copy)
        theirs = self.compile(self.cache, *compiler, hit=False)
        self.assertNotIn(b"ptxas-ng", theirs)
        first = self.compile(*ours(copy), hit=False)
        self.assertIn(b"ptxas-ng", first)
        update(copy)
        self.assertEqual(self.compile(*ours(copy), hit=True), first)
        self.assertEqual(self.compile(self.cache, *compiler, hit=True), theirs)
        mark = self.rebuild(copy / "ptxas-ng")
        update(copy)
        self.assertIn(mark, self.compile(*ours(copy), hit=False))

    def launch(self, compiler):
        self.switch(compiler, lambda copy: [copy / "with-ptxas-ng", self.cache, *compiler], lambda copy: None)

    def test_launcher(self):
        self.launch(NVCC)

    def test_shadow_toolkit(self):
        self.switch(NVCC, lambda copy: [self.cache, self.folder / "shadow/bin/nvcc", *NVCC[1:]],
                    lambda copy: self.call(copy / "with-ptxas-ng", "--setup", "shadow"))


class CcacheTest(Scenarios, Case):
    cache = "ccache"

    def setUp(self):
        super().setUp()
        self.environment.update(CCACHE_DIR=str(self.folder / "ccache"), CCACHE_CONFIGPATH="/dev/null")

    def hits(self):
        counts = dict(line.split("\t") for line in self.call(self.cache, "--print-stats").splitlines())
        return int(counts["direct_cache_hit"]) + int(counts["preprocessed_cache_hit"])

    def test_clang(self):
        """Debian's 4.7 never caches CUDA that clang compiles."""
        self.cache = CALLERS / "caches/bin/ccache"
        self.launch([*CLANG, "-O1"])

    def test_each_way_to_know_a_compiler(self):
        copy = self.own_copy()
        for check in "content", "%compiler% --version":
            self.environment["CCACHE_COMPILERCHECK"] = check
            self.compile("ccache", *NVCC, hit=False)
            self.assertIn(b"ptxas-ng", self.compile(copy / "with-ptxas-ng", "ccache", *NVCC, hit=False))

    def test_the_wrong_order_is_uncached_or_refused(self):
        for _ in range(2):
            self.assertIn(b"ptxas-ng", self.compile("ccache", LAUNCHER, *NVCC, hit=False))
        self.assertIn("write: with-ptxas-ng",
                      self.call("ccache", *NVCC, "-c", "k.cu", status=None, CCACHE_PREFIX=LAUNCHER))


class SccacheScenarios(Scenarios):
    def setUp(self):
        super().setUp()
        (self.folder / "sccache.toml").touch()
        self.environment = {name: value for name, value in self.environment.items() if not name.startswith("SCCACHE_")}
        self.environment.update(self.address(), SCCACHE_DIR=str(self.folder / "sccache"), SCCACHE_IDLE_TIMEOUT="300",
                                SCCACHE_CONF=str(self.folder / "sccache.toml"))
        self.call(self.cache, "--start-server")
        self.addCleanup(self.call, self.cache, "--stop-server")

    def hits(self):
        stats = json.loads(self.call(self.cache, "--show-stats", "--stats-format=json"))["stats"]
        return stats["cache_hits"]["counts"].get(self.language, 0)

    def test_the_wrong_order_is_refused(self):
        self.assertIn("write: with-ptxas-ng", self.call(self.cache, LAUNCHER, *NVCC, "-c", "k.cu", status=None))


class OldSccacheTest(SccacheScenarios, Case):
    """Debian's 0.4 caches whole runs of nvcc, and listens only on loopback."""
    cache = "/usr/bin/sccache"
    language = "CUDA"

    def address(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return {"SCCACHE_SERVER_PORT": str(probe.getsockname()[1])}


class NewSccacheTest(SccacheScenarios, Case):
    """0.11 runs the steps of nvcc itself, and caches each."""
    cache = CALLERS / "caches/bin/sccache"
    language = "CUBIN"

    def address(self):
        return {"SCCACHE_SERVER_UDS": str(self.folder / "socket")}

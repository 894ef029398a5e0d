"""Installs ptxas-ng outside the checkout, and uses it from there as a user would."""
import argparse
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

CONSUMER = Path(__file__).resolve().parent / "consumer"
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|stdc\+\+|gcc_s|dl|pthread)\.so|ld-linux")


def run(*command, **options):
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command} ended with {result.returncode}\n{result.stdout}{result.stderr}"
    return result.stdout


def needed_libraries(path):
    return re.findall(r"\(NEEDED\).*\[(.*)\]", run("readelf", "--dynamic", path))


def library_folder(prefix):
    return next(prefix.rglob("libptxas-ng.a")).parent


def check_programs(prefix, scratch):
    """Returns the cubin that the installed compiler makes."""
    example = prefix / "share/doc/ptxas-ng/examples/saxpy.ptx"
    cubin = scratch / "saxpy.cubin"
    assert needed_libraries(prefix / "bin/ptxas-ng") == []
    for path in [*(prefix / "bin").iterdir(), library_folder(prefix) / "libptxas-ng.so"]:
        if path.read_bytes().startswith(b"\x7fELF"):
            assert all(SYSTEM_LIBRARIES.match(name) for name in needed_libraries(path)), path
    run(prefix / "bin/ptxas-ng", "-arch=sm_90", example, "-o", cubin, env={}, cwd=scratch)
    assert "saxpy: ran" in run(prefix / "bin/cubin-run", cubin, "--launches", example, env={}, cwd=scratch)

    # As the root of a file system, the installation is a machine that has nothing else.
    if subprocess.run(["unshare", "--map-root-user", "true"], capture_output=True).returncode == 0:
        run("unshare", "--map-root-user", f"--root={prefix}", "/bin/ptxas-ng", "-arch=sm_90",
            example.relative_to(prefix), "-o", "/alone.cubin")
        assert (prefix / "alone.cubin").read_bytes() == cubin.read_bytes()
    else:
        print("This system allows no user namespace, so the compiler was not also run in an empty root")
    return cubin.read_bytes()


def check_manual(prefix):
    for program in (prefix / "bin").iterdir():
        page = prefix / f"share/man/man1/{program.name}.1"
        shown = subprocess.run(["groff", "-man", "-Tascii", "-P-cbou", "-rHY=0", "-ww", page],
                               capture_output=True, text=True)
        assert shown.returncode == 0 and shown.stderr == "", shown.stderr
        for name in re.findall(r"^ +(--[\w-]+)", run(program, "--help"), re.MULTILINE):
            assert name in shown.stdout, f"{page} lacks {name}"


def check_symbols(prefix):
    folder = library_folder(prefix)
    for command in (["--extern-only", folder / "libptxas-ng.a"], ["--dynamic", folder / "libptxas-ng.so"]):
        names = re.findall(r"^\w+ \w (.*)$", run("nm", "--defined-only", "--demangle", *command), re.MULTILINE)
        assert len(names) == 14 and all(name.startswith(("nvPTXCompiler", "ptxng::compile(")) for name in names), names


def check_cmake_consumers(prefix, scratch, llvm):
    for name, options in (("c", []), ("both", [f"-DLLVM_DIR={llvm}"])):
        run("cmake", "-S", CONSUMER, "-B", scratch / name, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", *options)
    run("cmake", "--build", scratch / "c")
    for kind in ("static", "shared"):
        assert run(scratch / f"c/jit-{kind}", "ours") == "passed\n"
    assert "libptxas-ng.so.0" in needed_libraries(scratch / "c/jit-shared")
    for program in ("own-llvm-compiler", "own-llvm-compiler_shared"):
        run("cmake", "--build", scratch / "both", "--target", program)
        run(scratch / "both" / program)


def check_plain_consumers(prefix, scratch):
    folder = library_folder(prefix)
    program = scratch / "jit"

    def flags(*query):
        environment = {**os.environ, "PKG_CONFIG_PATH": folder / "pkgconfig"}
        return shlex.split(run("pkg-config", *query, "ptxas-ng", env=environment))

    def link_and_run(*words):
        run("gcc", scratch / "jit.o", "-o", program, *words)
        assert run(program, env={"LD_LIBRARY_PATH": folder}) == "passed\n"

    def compile_with(*words):
        run("gcc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-c", CONSUMER / "jit.c", "-o", scratch / "jit.o", *words)

    compile_with(*flags("--cflags"))
    link_and_run(*flags("--libs"))
    link_and_run("-static", *flags("--static", "--libs"))
    as_for_nvidia = ["-lnvptxcompiler_static", "-lm", "-lpthread"]
    if toolkit := os.environ.get("PTXNG_NVPTXCOMPILER"):
        compile_with(f"-I{toolkit}/include")
        link_and_run(f"-L{toolkit}/lib", *as_for_nvidia)
    link_and_run(f"-L{folder}/ptxas-ng", *as_for_nvidia)


def check_installation(prefix, scratch, build):
    check_manual(prefix)
    check_symbols(prefix)
    llvm = re.search(r"^LLVM_DIR:\w+=(.*)$", (build / "CMakeCache.txt").read_text(), re.MULTILINE)[1]
    if build.is_relative_to(scratch):
        shutil.rmtree(build.parent)
    check_cmake_consumers(prefix, scratch, llvm)
    check_plain_consumers(prefix, scratch)
    return check_programs(prefix, scratch)


def files_below(prefix):
    return sorted(path.relative_to(prefix) for path in prefix.rglob("*"))


def test_packages(build, scratch):
    run("cmake", "--install", build, "--prefix", scratch / "installed")
    run("cpack", "--config", build / "CPackConfig.cmake", "-B", scratch / "packages")
    deb = next((scratch / "packages").glob("*.deb"))
    depends = {entry.split()[0] for entry in run("dpkg-deb", "--field", deb, "Depends").split(",")}
    assert "libc6" in depends and depends <= {"libc6", "libgcc-s1", "libstdc++6"}, depends
    run("dpkg-deb", "--extract", deb, scratch / "deb")
    (scratch / "un packed").mkdir()
    archive = next((scratch / "packages").glob("*.tar.gz"))
    run("tar", "-xf", archive, "--strip-components=1", "-C", scratch / "un packed")
    assert files_below(scratch / "installed") == files_below(scratch / "deb/usr") == files_below(scratch / "un packed")
    cubin = check_installation(scratch / "deb/usr", scratch, build)
    assert check_programs(scratch / "un packed", scratch) == check_programs(scratch / "installed", scratch) == cubin


def test_clone(url, options, scratch):
    build = scratch / "clone/build"
    run("git", "clone", url, build.parent)
    run("cmake", "-S", build.parent, "-B", build, "--preset", "release", *options)
    run("cmake", "--build", build)
    run("cmake", "--install", build, "--prefix", scratch / "installed")
    check_installation(scratch / "installed", scratch, build)


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Further options go to CMake.")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--build", type=Path, help="package this finished build")
    source.add_argument("--clone", metavar="URL", help="build a clone of this repository, and delete it before testing")
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.build:
            test_packages(arguments.build.resolve(), Path(scratch))
        else:
            test_clone(arguments.clone, options, Path(scratch))
    print("The installation works")


if __name__ == "__main__":
    main()

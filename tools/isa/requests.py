"""Makes ptxas emit instructions on request: expands *requests.txt to PTX, and compiles what ptxas accepts of it."""

import argparse
import itertools
import re
import subprocess
from pathlib import Path

from description import for_architecture

REQUESTS = sorted(Path(__file__).parent.glob("*requests.txt"))
TYPES = {"b": "b8", "h": "b16", "r": "b32", "d": "b64", "q": "b128", "p": "pred"}
PLACEHOLDER = re.compile(r"([=%&])([bhrdqp])(\d*)")
PARAMETERS = ", ".join(f".param .{TYPES[kind]} u{kind}{index}" for kind in "hrd" for index in range(4))
CONSTANTS = {"h": "0x4200", "r": "0x40400007", "d": "0x4008000000000000"}
REFUSED = re.compile(r"line (\d+); (?:error|fatal)")
OTHER_TARGET = re.compile(r"line (\d+); error.*\.target")
KERNEL_REQUESTS = 24


def expand(template: str) -> list[str]:
    """`(a|b)` stands for each of its alternatives."""
    parts = [part.split("|") if index % 2 else [part] for index, part in enumerate(re.split(r"[()]", template))]
    return ["".join(choice) for choice in itertools.product(*parts)]


def statement(request: str, origins: dict[int, str]) -> str:
    """One line of PTX that loads the request's sources, runs it and stores its results.

    `%r` is a source, `=r` a result, `&r` both, and `%r4` a list of four. Sources differ between lanes, except those
    that `origins` calls uniform or constant.
    """
    before: list[str] = []
    after: list[str] = []
    numbers, source_numbers = itertools.count(), itertools.count()

    def register(role: str, kind: str) -> str:
        name = f"v{next(numbers)}"
        held, holder = ("r", f"{name}r") if kind == "p" else (kind, name)
        before.append(f".reg .{TYPES[kind]} {name};" + (f" .reg .b32 {holder};" if kind == "p" else ""))
        if role != "=":
            number = next(source_numbers)
            origin = origins.get(number, origins.get(-1, "")) if kind != "q" else ""
            before.append({"uniform": f"ld.param.{TYPES[held]} {holder}, [u{held}{number % 4}];",
                           "constant": f"mov.{TYPES[held]} {holder}, {CONSTANTS.get(held)};",
                           "": f"ld.volatile.shared.{TYPES[held]} {holder}, [lane];"}[origin])
            before.append(f"setp.ne.u32 {name}, {holder}, 0;" if kind == "p" else "")
        if role != "%":
            after.append(f"selp.b32 {holder}, 5, 9, {name};" if kind == "p" else "")
            after.append(f"st.volatile.shared.{TYPES[held]} [lane], {holder};")
        return name

    body = PLACEHOLDER.sub(lambda use: ", ".join(register(use[1], use[2]) for _ in range(int(use[3] or 1))), request)
    return " ".join(["{", *before, body.replace("$", "%").replace("\\", "|") + ";", *after, "}"])


def statements(template: str) -> list[str]:
    """Each spelling is tried on registers. After a `*`, it is also tried with uniform and constant sources.

    After a `^`, it is also tried with a parameter as its first source.
    """
    variants: list[dict[int, str]] = [{}]
    if template.startswith("*"):
        sources = sum(role != "=" for role, _, _ in PLACEHOLDER.findall(template))
        variants += [{-1: "uniform"}]
        variants += [{index: origin} for index in range(sources) for origin in ("uniform", "constant")]
        variants += [{-1: "uniform", index: "constant"} for index in range(sources) if sources > 1]
    if template.startswith("^"):
        variants += [{0: "uniform"}]
    return [statement(request, origins) for request in expand(template.lstrip("*^")) for origins in variants]


def module(arch: str, groups: list[list[str]]) -> list[str]:
    lines = [".version 9.0", f".target {arch}", ".address_size 64"]
    for number, group in enumerate(groups):
        for start in range(0, len(group), KERNEL_REQUESTS):
            lines += [f".entry request_{number}_{start}({PARAMETERS}) .maxnreg 168 {{",
                      ".reg .b32 lane; mov.u32 lane, %tid.x; shl.b32 lane, lane, 4;",
                      *group[start:start + KERNEL_REQUESTS], "}"]
    return lines


def run_ptxas(arch: str, groups: list[list[str]], output: Path, level: str) -> subprocess.CompletedProcess[str]:
    source = output.with_suffix(".ptx")
    source.write_text("\n".join(module(arch, groups)) + "\n")
    command = ["ptxas", f"-arch={arch}", f"-O{level}", str(source), "-o", str(output)]
    return subprocess.run(command, capture_output=True, text=True)


def compile_accepted(arch: str, templates: list[str], output: Path, level: str) -> None:
    """The alternatives multiply to combinations that PTX lacks. ptxas names their lines, and they are dropped."""
    groups = [statements(template) if template else [] for template in templates]
    while (done := run_ptxas(arch, groups, output, level)).returncode != 0:
        lines = module(arch, groups)
        refused = {lines[int(number) - 1] for number in REFUSED.findall(done.stderr)}
        foreign = {lines[int(number) - 1] for number in OTHER_TARGET.findall(done.stderr)}
        kept = [[line for line in group if line not in refused] for group in groups]
        lost = [template for template, before, after in zip(templates, groups, kept)
                if before and not after and foreign.isdisjoint(before)]
        if kept == groups or lost:
            raise SystemExit(f"ptxas refuses all of {lost}:\n{done.stderr[-1500:]}")
        groups = kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the cubin; its PTX is written beside it")
    parser.add_argument("--arch", default="sm_90a")
    parser.add_argument("-O", dest="level", default="3")
    parser.add_argument("--only", default="", help="use only the requests that match this regular expression")
    options = parser.parse_args()
    lines = re.sub(r"\n +", " ", "".join(path.read_text() for path in REQUESTS)).splitlines()
    sm = int(options.arch.removeprefix("sm_").rstrip("af"))
    templates = [for_architecture(line, sm) for line in lines
                 if line and not line.startswith("#") and re.search(options.only, line)]
    compile_accepted(options.arch, templates, options.output, options.level)


if __name__ == "__main__":
    main()

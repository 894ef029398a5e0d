"""Writes a program's manual page from its --help, so that the two cannot disagree."""
import argparse
import re
import subprocess
from pathlib import Path

OPTION = re.compile(r"^ +(-[\w-]+)(?:[= ](\S+))? +- (?:\((-[\w-]+)\) )?(.*)$", re.MULTILINE)


def escaped(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-")


def sections_from_llvm(help_text: str, overview: str, usage: str, prose: str) -> list[str]:
    description, mark, rest = prose.partition(".SH EXIT STATUS")
    lines = [escaped(overview), ".SH SYNOPSIS", escaped(usage), *description.splitlines(), ".SH OPTIONS"]
    for name, value, short, text in OPTION.findall(help_text):
        names = ", ".join(f"\\fB{escaped(each)}\\fR" for each in (name, short) if each)
        lines += [".TP", names + (f" \\fI{escaped(value.strip('<>'))}\\fR" if value else ""), escaped(text)]
    return lines + (mark + rest).splitlines()


def page(program: Path, version: str, prose: str) -> str:
    help_text = subprocess.run([program, "--help"], check=True, capture_output=True, text=True).stdout
    lines = [f'.TH {program.name.upper()} 1 "" "ptxas-ng {version}"', ".nh", ".ad l", ".SH NAME"]
    if heading := re.search(r"^OVERVIEW: (.*?)\s*^USAGE: (.*?)$", help_text, re.MULTILINE | re.DOTALL):
        overview, *rest = sections_from_llvm(help_text, " ".join(heading[1].split()), heading[2], prose)
    else:
        overview, rest = "part of ptxas\\-ng", [".SH SYNOPSIS", ".nf", *map(escaped, help_text.splitlines()), ".fi"]
    lines += [f"{program.name} \\- {overview}", *rest]
    lines += [".SH SEE ALSO", "The pages in", ".I share/doc/ptxas\\-ng", "below the prefix of the installation."]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("version")
    parser.add_argument("prose", type=Path, nargs="?", help="further sections, in roff")
    arguments = parser.parse_args()
    prose = arguments.prose.read_text() if arguments.prose else ""
    arguments.output.write_text(page(arguments.program, arguments.version, prose))


if __name__ == "__main__":
    main()

"""Compares the registers that our decoder says each instruction reads and writes with those of `nvdisasm -plr`."""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Iterator

FILES = {"GPR": "R", "UGPR": "UR", "PRED": "P", "UPRED": "UP"}
ROW = re.compile(r"\s*/\*([0-9a-f]{4,})\*/")
# A call stands for what its callee does, and a mask decides which predicates these touch.
EXEMPT = re.compile(r"\b(CALL|RET|U?P2U?R|U?R2U?P)\b")


def columns(header: list[str]) -> dict[int, str]:
    """The register of each column. A chart's header names the files, and spells each number downward."""
    titles, digits = header[0], header[1:]
    names = {}
    for cell in re.finditer(r"[^|]+", titles):
        if file := FILES.get(cell[0].strip()):
            for column in range(digits[-1].index("#", cell.start()) + 1, cell.end()):
                if number := "".join(row[column] for row in digits).strip():
                    names[column] = file + str(int(number))
    return names


def charted(cubin: Path) -> Iterator[tuple[str, int, set[str], set[str]]]:
    """Function, address, and the registers read and written."""
    command = ["nvdisasm", "-c", "-plr", "-lrm", "narrow", str(cubin)]
    function, names = "", dict[int, str]()
    header: list[str] = []
    for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines():
        code, _, chart = line.rpartition("// |")
        if section := re.match(r"\s*\.section\s+\.text\.([^,]+)", line):
            function = section[1]
        elif row := ROW.match(code):
            marks = [(names[mark.start()], mark[0]) for mark in re.finditer(r"[vx^]", chart)]
            yield (function, int(row[1], 16), {name for name, mark in marks if mark != "^"},
                   {name for name, mark in marks if mark != "v"})
        elif header or "GPR" in chart:
            header.append(chart)
            if "#" in chart:
                names, header = columns(header), []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cubin_dis", type=Path, help="the program")
    parser.add_argument("cubins", nargs="+", type=Path)
    options = parser.parse_args()
    reported: set[str] = set()
    compared = 0
    for cubin in options.cubins:
        listing = json.loads(subprocess.run([options.cubin_dis, "--json", cubin], capture_output=True).stdout)
        ours = {(each["function"], line["address"]): line for each in listing for line in each["instructions"]}
        for function, address, reads, writes in charted(cubin):
            line = ours[function, address]
            text = line["text"] or "UNKNOWN " + line["bits"]
            if EXEMPT.search(text):
                continue
            compared += 1
            guard, head = re.findall(r"(?:@!?(\w+) )?(\S+)", text)[0]
            if head.startswith("LDG"):  # nvdisasm charts their predicate source as a result too.
                writes = {name for name in writes if not name.startswith("P")}
            differences = (reads ^ set(line.get("reads", []))) - {guard} | (writes ^ set(line.get("writes", [])))
            if differences and head not in reported:
                reported.add(head)
                marked = (("+" if name in reads | writes else "-") + name for name in sorted(differences))
                print(f"{text}: nvdisasm has {' '.join(marked)}")
    print(f"{compared} instructions compared, {len(reported)} kinds differ")
    sys.exit(1 if reported or not compared else 0)


if __name__ == "__main__":
    main()

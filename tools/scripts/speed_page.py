#!/usr/bin/env python3
"""Renews the tables of docs/speed.md and its chart from what `bench.py --speed --json` wrote."""

import argparse
import json
import math
import re
import tempfile
from collections import Counter
from dataclasses import dataclass
from html import escape
from pathlib import Path

from programs import add_bin_option, require
from speed import QUICK_SETTINGS, THREADED_BYTES, Speed, median_costs, thread_gain

DOCS = Path(__file__).resolve().parents[2] / "docs"
# A file belongs to the first group whose pattern its name has.
GROUPS = [("cuBLAS and cuRAND", "libcublas|libcurand", "#0072b2"), ("Triton and CUTLASS", "triton|cutlass", "#d55e00"),
          ("Other files", "", "#009e73")]
EMPTY_KERNEL = ".version 8.8\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\n"
LONG_LINES = 1000
LISTED_PHASES = 9
# The edges of the plot, in the chart's units.
LEFT, RIGHT, TOP, BOTTOM = 50, 700, 50, 330


@dataclass(frozen=True)
class File:
    name: str
    group: str
    ours_ms: float
    ptxas_ms: float
    memory_ratio: float
    speed: Speed

    @property
    def gain(self) -> float:
        return self.ptxas_ms / self.ours_ms


def read_files(paths: list[Path]) -> list[File]:
    return [File(row["file"], next(name for name, pattern, _ in GROUPS if re.search(pattern, row["file"])),
                 row["ours"]["cpu_ms"], row["ptxas"]["cpu_ms"], row["ours"]["peak_mb"] / row["ptxas"]["peak_mb"],
                 Speed(**row["speed"]))
            for path in paths for row in json.loads(path.read_text())]


def table(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def seconds(milliseconds: float) -> str:
    return f"{milliseconds / 1000:.{1 if milliseconds >= 10_000 else 2 if milliseconds >= 1000 else 3}f} s"


def column(files: list[File]) -> dict[str, str]:
    ours, theirs = sum(file.ours_ms for file in files), sum(file.ptxas_ms for file in files)
    long = [file.gain for file in files if file.speed.lines > LONG_LINES]
    large = [file.memory_ratio for file in files if file.speed.bytes >= THREADED_BYTES]
    return {"Files": str(len(files)), "CPU time of `ptxas -O3`": seconds(theirs), "Ours at `-O3`": seconds(ours),
            "**Times faster**": f"**{theirs / ours:.1f}**",
            "The same on the worst file of over 1,000 lines": f"{min(long):.1f}" if long else "",
            **{f"Ours at `{setting}`": seconds(sum(file.speed.quick_ms[setting] for file in files))
               for setting in QUICK_SETTINGS},
            "Peak memory over that of `ptxas`, on the worst file of over 1 MB": f"{max(large):.2f}" if large else ""}


def empty_kernel(bin_folder: Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        ptx = Path(scratch, "empty.ptx")
        ptx.write_text(EMPTY_KERNEL)
        ours, theirs = median_costs([[compiler, "-arch=sm_90", str(ptx), "-o", f"{scratch}/empty.cubin"]
                                     for compiler in (require(bin_folder / "ptxas-ng"), require("ptxas"))], 21)
    return f"{ours.wall_ms:.1f} ms against {theirs.wall_ms:.1f} ms, from the start of the process to its end"


def figures(files: list[File], bin_folder: Path) -> str:
    columns = {name: column(members) for name, _, _ in GROUPS
               if (members := [file for file in files if file.group == name])}
    titles = next(iter(columns.values()))
    rows = [["", *columns], *([title, *(cells[title] for cells in columns.values())] for title in titles)]
    return (f"{table(rows)}\n\n- An empty kernel takes {empty_kernel(bin_folder)}.\n"
            f"- On files of over 1 MB, two threads beat one by {thread_gain([file.speed for file in files])}.")


def shares(files: list[File]) -> str:
    times: Counter[str] = Counter()
    for file in files:
        times.update(file.speed.phase_ms)
    whole, outside = times.total(), times.pop("")
    listed = times.most_common(LISTED_PHASES)
    parts = [*((f"`{name}`", ms) for name, ms in listed),
             (f"The other {len(times) - len(listed)} phases that ran", times.total() - sum(ms for _, ms in listed)),
             ("Starting, parsing, lowering and writing", outside)]
    return table([["Part", "Share"], *([name, f"{100 * ms / whole:.0f}%"] for name, ms in parts)])


def chart(files: list[File]) -> str:
    shown = [file for file in files if file.speed.lines > 100]
    decades = math.ceil(math.log10(max(file.ptxas_ms for file in shown))) - 1
    highest = 10 * math.ceil(max(file.gain for file in shown) / 10)

    def x(milliseconds: float) -> str:
        return f"{LEFT + (RIGHT - LEFT) * (math.log10(max(milliseconds, 10)) - 1) / decades:.1f}"

    def y(gain: float) -> str:
        return f"{BOTTOM - (BOTTOM - TOP) * gain / highest:.1f}"

    def label(across: str | int, down: str | int, text: str, anchor: str = "middle", colour: str = "#333") -> str:
        return f'<text x="{across}" y="{down}" dy="4" text-anchor="{anchor}" fill="{colour}">{escape(text)}</text>'

    parts = ['<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 730 380" font-family="sans-serif" font-size="13">',
             '<rect width="730" height="380" fill="white"/>',
             label(10, 14, "Times less CPU time than ptxas at -O3, for each file of over 100 lines", "start"),
             label((LEFT + RIGHT) // 2, BOTTOM + 36, "CPU time of ptxas")]
    for gain in range(0, highest + 1, 10):
        parts += [f'<path d="M{LEFT} {y(gain)}H{RIGHT}" stroke="#ddd"/>', label(LEFT - 8, y(gain), str(gain), "end")]
    for milliseconds in (10 ** power for power in range(1, decades + 2)):
        parts += [f'<path d="M{x(milliseconds)} {TOP}V{BOTTOM}" stroke="#ddd"/>',
                  label(x(milliseconds), BOTTOM + 14, f"{milliseconds / 1000:g} s")]
    for index, (name, _, colour) in enumerate(GROUPS):
        parts.append(label(LEFT + 170 * index, 35, f"● {name}", "start", colour))
        parts += [f'<circle cx="{x(file.ptxas_ms)}" cy="{y(file.gain)}" r="3.5" fill="{colour}" fill-opacity="0.65">'
                  f"<title>{escape(file.name)}</title></circle>" for file in shown if file.group == name]
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    add_bin_option(parser)
    arguments = parser.parse_args()
    files = read_files(arguments.results)
    page = (DOCS / "speed.md").read_text()
    for name, text in (("figures", figures(files, arguments.bin)), ("shares", shares(files))):
        before, opening, rest = page.partition(f"<!-- {name} -->\n")
        page = f"{before}{opening}{text}\n{rest[rest.index('<!-- end -->'):]}"
        print(text, end="\n\n")
    (DOCS / "speed.md").write_text(page)
    (DOCS / "speed.svg").write_text(chart(files))


if __name__ == "__main__":
    main()

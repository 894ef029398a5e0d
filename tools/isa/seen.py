"""Adds what these cubins show to src/check/seen.txt. They must be ptxas's, never ours."""

import argparse
import subprocess
from pathlib import Path

SEEN = Path(__file__).resolve().parents[2] / "src" / "check" / "seen.txt"
SM_IN_HEADER = 49
ABI_IN_HEADER = 8


def sm_of(cubin: Path) -> int:
    with cubin.open("rb") as file:
        header = file.read(SM_IN_HEADER + 1)
    return header[SM_IN_HEADER if header[ABI_IN_HEADER] >= 8 else SM_IN_HEADER - 1]


def add(cubin_dis: Path, sm: int, cubins: list[Path]) -> None:
    """An SM stands for the later ones of its major number, so those are dropped."""
    done = subprocess.run([cubin_dis, "--unseen", SEEN, *cubins], capture_output=True, text=True)
    if done.returncode > 1:
        raise SystemExit(done.stderr)
    heading, *lines = SEEN.read_text().splitlines()
    seen = {trait: [int(word) for word in sms.split()] for trait, sms in (line.split("\t") for line in lines)}
    found = [line.split("\t") for line in done.stdout.splitlines()]
    for trait, place, text in found:
        if text == "(unknown)":
            print(f"sm_{sm}: {trait} at {place} does not decode")
        else:
            seen[trait] = sorted([sm, *(other for other in seen.get(trait, []) if other // 10 != sm // 10)])
    rows = [f"{trait}\t{' '.join(map(str, seen[trait]))}" for trait in sorted(seen)]
    SEEN.write_text("\n".join([heading, *rows]) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cubin_dis", type=Path, help="the program")
    parser.add_argument("cubins", nargs="+", type=Path)
    options = parser.parse_args()
    for sm in sorted({sm_of(cubin) for cubin in options.cubins}):
        add(options.cubin_dis, sm, [cubin for cubin in options.cubins if sm_of(cubin) == sm])


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Compiles the PTX files of tests/golden and compares the result with the cubins beside them.

A file's first line gives its options. Further arguments go to cubin-diff: --update accepts the new cubins.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from programs import add_bin_option, require, run

GOLDENS = Path(__file__).resolve().parents[2] / "tests" / "golden"
OPTIONS_PREFIX = "// options:"


def options_of(ptx: Path) -> list[str]:
    return ptx.read_text().splitlines()[0].removeprefix(OPTIONS_PREFIX).split()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add_bin_option(parser)
    arguments, diff_options = parser.parse_known_args()
    with tempfile.TemporaryDirectory(prefix="fresh-") as fresh:
        for ptx in sorted(GOLDENS.glob("*.ptx")):
            options = options_of(ptx)
            result = run([require(arguments.bin / "ptxas-ng"), *options, ptx, "-o", f"{fresh}/{ptx.stem}.cubin"])
            if result.status != 0:
                print(f"{ptx}: {result.summary()}", file=sys.stderr)
                return 2
        status = subprocess.call([require(arguments.bin / "cubin-diff"), *diff_options, GOLDENS, fresh])
    if status == 1:
        print("If these changes are meant, accept them with: tools/dev goldens --update")
    return status


if __name__ == "__main__":
    sys.exit(main())

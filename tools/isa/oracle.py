"""nvdisasm as a black box: words in, text out."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Iterable, Iterator

BATCH = 100_000
LISTED = re.compile(r"/\*([0-9a-f]{4,})\*/ +([^;\n]*?) *;")
WITH_BITS = re.compile(r"/\*[0-9a-f]{4,}\*/ +([^;\n]*?) *; */\* 0x([0-9a-f]{16}) \*/\s*/\* 0x([0-9a-f]{16}) \*/")
REFUSED = re.compile(r"at address 0x([0-9a-f]+)")
NOP = 0x000FC000000000000000000000007918


def run_batch(arch: str, words: list[int]) -> list[str | None]:
    """One illegal word fails a whole batch, so those named on stderr become NOPs until the rest decodes."""
    refused: set[int] = set()
    with tempfile.NamedTemporaryFile(suffix=".bin") as file:
        while True:
            body = (NOP if index in refused else word for index, word in enumerate(words))
            Path(file.name).write_bytes(b"".join(word.to_bytes(16, "little") for word in body))
            done = subprocess.run(["nvdisasm", "-b", arch, "-ndf", file.name], capture_output=True, text=True)
            if done.returncode == 0:
                break
            named = {int(address, 16) // 16 for address in REFUSED.findall(done.stderr)}
            if named <= refused:
                raise RuntimeError(f"nvdisasm failed without naming a word: {done.stderr[:400]}")
            refused |= named
    texts = {int(address, 16) // 16: " ".join(text.split()) for address, text in LISTED.findall(done.stdout)}
    return [None if index in refused else texts.get(index) for index in range(len(words))]


def disassemble(arch: str, words: list[int]) -> list[str | None]:
    """The text of each word, or None for an illegal one. Word `i` lies at address `16 * (i % BATCH)`."""
    return [text for start in range(0, len(words), BATCH) for text in run_batch(arch, words[start:start + BATCH])]


def lookup(arch: str, words: Iterable[int]) -> dict[int, str | None]:
    """Each word is tried at two addresses. A last number that moves with it is given as if the word lay at 0."""
    distinct = sorted(set(words))
    texts = disassemble(arch, [word for word in distinct for _ in range(2)])
    found = dict(zip(distinct, texts[::2]))
    for index, word in enumerate(distinct):
        if (text := found[word]) and text != texts[2 * index + 1]:
            start, _, target = text.rpartition(" ")
            found[word] = f"{start} {int(target, 16) - 16 * (2 * index % BATCH):#x}"
    return found


def listed_instructions(path: Path) -> Iterator[tuple[int, str]]:
    """The words and texts of a cubin, or of a listing that `nvdisasm -hex` made of one."""
    if path.suffix == ".sass":
        listing = path.read_text()
    else:
        listing = subprocess.run(["nvdisasm", "-hex", "-c", path], capture_output=True, text=True, check=True).stdout
    for text, low, high in WITH_BITS.findall(listing):
        yield int(high, 16) << 64 | int(low, 16), text

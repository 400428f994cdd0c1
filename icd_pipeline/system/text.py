"""Users' bytes as text."""

import io
from pathlib import Path
from typing import TextIO

import chardet

# What editors and spreadsheets save. Among all that exist, a short text would be guessed wrong.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "cp932", "cp949", "gb18030"),
)
_HEAD = 4 << 20


def _encoding(data: bytes) -> str:
    guess = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=_HEAD)
    if guess["encoding"] in (None, "ascii"):
        return "utf-8"
    # A few accents in Latin text score next to nothing under every code page.
    return str(guess["encoding"]) if guess["confidence"] > 0.1 else "cp1252"


def decode_text(data: bytes) -> str:
    """The text in its likeliest encoding; bytes that do not fit become U+FFFD."""
    plain = data.isascii() and b"\0" not in data  # most captions: no need to ask, at 0.1 ms each
    return data.decode("ascii" if plain else _encoding(data), errors="replace")


def open_text(path: Path) -> TextIO:
    """The file as a stream of text, with its line endings as they are."""
    file = path.open("rb")
    encoding = _encoding(file.read(_HEAD))
    file.seek(0)
    return io.TextIOWrapper(file, encoding, newline="")

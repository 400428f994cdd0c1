"""Users' bytes as text: UTF-8, the encoding that the user states, or the one that chardet finds."""

import codecs
import io
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import chardet

from icd_pipeline.errors import IcdError

# What editors and spreadsheets save, each with the least confidence at which it counts. A few
# accents in Western text score next to nothing, and about as much under the other alphabets.
_LEAST_CONFIDENCE = {
    **dict.fromkeys(("utf-16", "utf-16-le", "utf-16-be", "utf-32"), 0.0),
    **dict.fromkeys(("cp1252", "cp932", "cp949", "gb18030", "big5hkscs"), 0.0),
    **dict.fromkeys(("cp1251", "cp1253", "cp1255", "cp1256", "cp874"), 0.1),
}
_CLEAR_LEAD = 1.5  # times the runner-up's confidence
_CHANCE = 0.02  # what two bytes may score in the wrong language
_MOJIBAKE = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|\xe2\x80")  # Western UTF-8, such as "Ã©"
_HEAD = 4 << 20
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_UNDECODED = re.compile("[\udc80-\udcff]")
_TWO_BYTE_WORD = re.compile(r"[\0-@\[-`{-\x7f]*([\xc0-\u07ff]{1,8})[\0-@\[-`{-\x7f]*")


class UnclearText(IcdError, UnicodeError):
    """The bytes could stand for several texts, or for none."""

    def __init__(self, line: int) -> None:
        super().__init__(line)
        self.line = line

    def __str__(self) -> str:
        return f"line {self.line} is in no clear encoding"


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """The text. `encoding` is what the user states for text that is not plainly UTF-8."""
    if data.isascii() and b"\0" not in data:  # most captions
        return data.decode()
    return "".join(_lines(data.decode(*_codec(data, encoding)).splitlines(keepends=True)))


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[Iterator[str]]:
    """The file's lines with their endings as they are, decoded as `decode_text` does."""
    with path.open("rb") as file:
        head = file.read(_HEAD)
        file.seek(0)
        yield _lines(io.TextIOWrapper(file, *_codec(head, encoding), newline=""))


def _lines(lines: Iterator[str] | list[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if not line.isascii() and _UNDECODED.search(line):
            raise UnclearText(number)
        yield line


def _codec(data: bytes, stated: str | None) -> tuple[str, str]:
    """The encoding, and Python's name for what to do with bytes that do not fit it."""
    if data.startswith(_WIDE_MARKS) or data.count(0) > len(data) / 4:
        return _detect(data) or stated or "utf-16", "replace"
    if not stated:
        # With no clear answer, the first byte outside ASCII is the one to complain of.
        encoding = "utf-8-sig" if _is_utf8(data) else _detect(data) or "ascii"
        return encoding, "surrogateescape"
    tells_nothing = data.isascii() or len(data.strip()) == 2
    if stated != "utf-8" and (tells_nothing or not _is_utf8(data)):
        return stated, "surrogateescape"

    def as_stated(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeDecodeError)
        return error.object[error.start : error.end].decode(stated, "replace"), error.end

    codecs.register_error(f"as-{stated}", as_stated)
    return "utf-8-sig", f"as-{stated}"


def _is_utf8(data: bytes) -> bool:
    """Whether most of it fits UTF-8: one stray byte makes no other encoding."""
    fitting = data.decode(errors="ignore")
    strays = len(data) - len(fitting.encode())
    if strays:
        characters = len(fitting) - len(fitting.encode("ascii", "ignore"))
        return characters >= (2 if _MOJIBAKE.search(data) else 3) * strays
    # A word of GBK can be valid UTF-8 by chance, and is then a jumble of alphabets.
    word = _TWO_BYTE_WORD.fullmatch(fitting)
    letters = [char for char in (word[1] if word else "") if unicodedata.category(char)[0] in "LC"]
    return len({unicodedata.name(letter, "none").split()[0] for letter in letters}) < 2


def _detect(data: bytes) -> str | None:
    """The encoding that is clearly ahead of all others, if any."""
    guesses = chardet.detect_all(
        data,
        ignore_threshold=True,
        include_encodings=_LEAST_CONFIDENCE,
        max_bytes=_HEAD,
        compat_names=False,
        no_match_encoding=None,
    )
    likely = [
        guess
        for guess in guesses
        if guess["confidence"] >= _LEAST_CONFIDENCE.get(guess["encoding"] or "", 0)
    ]
    if not likely:
        return None
    best, *others = likely
    is_western = best["encoding"] == "cp1252"
    margin = 0 if is_western else _CHANCE
    if others and best["confidence"] <= _CLEAR_LEAD * others[0]["confidence"] + margin:
        return None
    return None if is_western and _MOJIBAKE.search(data) else best["encoding"]

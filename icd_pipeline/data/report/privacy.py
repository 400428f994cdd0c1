"""A report gets passed around, so it names no local folder, password or signed URL."""

import re
from collections.abc import Iterable

from icd_pipeline.system.storage import redact

LONGEST_TEXT = 2000

_URL_PATH = re.compile(r"(://[^/\s]*/)[^\s'\"]*/")
_FOLDERS = re.compile(r"""(?<![^\s'"(=])(?:[A-Za-z]:|~|\\)?[/\\](?:[^/\\'"\n]+[/\\])+""")


def shareable(text: str) -> str:
    """The start of a user's text, less the secrets of its URLs."""
    return redact(text[:LONGEST_TEXT]) + ("…" if len(text) > LONGEST_TEXT else "")


def without_folders(message: str, roots: Iterable[object] = ()) -> str:
    """A message or a file's name, with every absolute path cut down to its last part."""
    for root in map(str, roots):
        if len(root) > 1:
            message = message.replace(root, "…")
    return _FOLDERS.sub("…/", _URL_PATH.sub(r"\1…/", shareable(message)))

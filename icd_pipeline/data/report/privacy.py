"""A report gets passed around, so it names no local folder, password or signed URL."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from icd_pipeline.system.storage import is_url, redact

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


def dataset_paths(dataset: Path, report: Path) -> tuple[str | None, str]:
    """Two ways to the dataset for the page's commands, neither of them an absolute path.

    The first is a URL relative to the report, if there is one. The second is for a shell, in the
    folder where the report was asked for.
    """
    if is_url(dataset):
        return None, redact(str(dataset))
    from_report = None
    if not is_url(report) and report.is_relative_to(dataset.parent):
        from_report = quote(os.fsencode(os.path.relpath(dataset, report.parent))) + "/"
    from_shell = dataset.name
    if from_report is None and dataset.parent.is_relative_to(Path.cwd()):
        from_shell = str(dataset.relative_to(Path.cwd()))
    return from_report, from_shell

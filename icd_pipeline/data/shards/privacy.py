"""A built dataset is made to be published, so it holds no secret, place or folder of its maker."""

import posixpath
import re
from typing import Any
from urllib.parse import parse_qsl

from pydantic_core import from_json, to_json

from icd_pipeline.records import Row
from icd_pipeline.system.storage import is_url, redact

_URL = re.compile(r"\w://[^\s'\"<>]*")
# Any other parameter may be a signature, whatever its store calls it.
_HARMLESS_PARAMETERS = {
    *("w", "h", "width", "height", "size", "resize", "fit", "crop", "dpr", "q", "quality"),
    *("auto", "fm", "format", "id", "page", "v", "version", "ssl"),
}
_PRIVATE_FIELD = re.compile(
    r"gps|latitude|longitude|altitude|geo(_?(tag|loc|point|hash|json|data)|$)|^34853$"
    r"|(^|[\W_])(lat|lon|lng)($|[\W_])|^long$|^coordinates$|passw(or)?d|secret|signature"
    r"|credential|authorization|cookie|(api|access|private)[\W_]?key"
    r"|(^|access|auth|api|session|security|sas|hf)[\W_]?token$",
    re.IGNORECASE,
)
_POSITION = re.compile(r"GPS[\W_]?(GPS)?(Lat|Long|Info|Position|Coord)", re.IGNORECASE)
_OUTSIDE = re.compile(r"[A-Za-z]:[/\\]|(~|\.\.)?[/\\]|file://")
_FOLDERS = re.compile(r"""(?<![^\s'"(=])(?:[A-Za-z]:|~|\.\.|\\)?[/\\](?:[^/\\'"\n]+[/\\])+""")


def make_public(row: Row) -> None:
    """Take what is private out of the row. The caption is content, and stays as it is."""
    row["source"], row["source_key"] = public_name(row["source"]), public_name(row["source_key"])
    row["metadata"] = public_metadata(row["metadata"])
    if row["error_message"]:
        row["error_message"] = _FOLDERS.sub("", redact(row["error_message"]))


def public_name(name: str) -> str:
    """A path that leads out of the source cut to its last name, or a URL without its secrets."""
    if _OUTSIDE.match(name):
        return posixpath.basename(name.replace("\\", "/").rstrip("/"))
    return _URL.sub(_public_url, name) if is_url(name) else name


def public_metadata(metadata: str) -> str:
    """A row's `metadata` without passwords, signatures, GPS fields and folders."""
    return metadata if metadata == "{}" else _public_text(metadata)


def public_recipe(node: Any) -> Any:
    """The recipe with every absolute path cut to its last name."""
    if isinstance(node, dict):
        return {key: public_recipe(value) for key, value in node.items()}
    if isinstance(node, list):
        return [public_recipe(value) for value in node]
    return public_name(node) if isinstance(node, str) else node


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        fields = value.items()
        return {name: _public(field) for name, field in fields if not _is_private(name, field)}
    if isinstance(value, list):
        return list(map(_public, value))
    return _public_text(value) if isinstance(value, str) else value


def _is_private(name: str, value: Any) -> bool:
    raw_exif = "exif" in name.lower() and isinstance(value, str) and value[:1] not in "{"
    return raw_exif or bool(_PRIVATE_FIELD.search(name))


def _public_text(text: str) -> str:
    if text.startswith(("{", "[")):  # img2dataset keeps EXIF as JSON inside its JSON
        try:
            fields = from_json(text)
        except ValueError:
            pass
        else:
            public = _public(fields)
            return text if public == fields else to_json(public).decode()
    if _POSITION.search(text):
        return ""
    if "/" not in text and "\\" not in text:
        return text
    return _FOLDERS.sub("", _URL.sub(_public_url, text.removeprefix("file://")))


def _public_url(found: re.Match[str]) -> str:
    address, mark, query = found[0].partition("#")[0].partition("?")
    names = {name.lower() for name, _ in parse_qsl(query, keep_blank_values=True)}
    harmless = names <= _HARMLESS_PARAMETERS and not is_url(query)
    return redact(address) + (mark + query if harmless else "")

"""Files, on this machine or behind an fsspec URL."""

import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast
from urllib.parse import parse_qsl, unquote

from icd_pipeline.errors import IcdError

PARTIAL = ".partial"
_LITTER = re.compile(
    r"(^|/)(\.(?!\./)|(__MACOSX|@eaDir|\$(?i:recycle\.bin)|System Volume Information"
    r"|lost\+found)(/|$))"
)
_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(://[^\s?'\"]*)\?[^\s'\"]*")
_STORE_LIBRARIES = {
    *("aiobotocore", "aiohttp", "azure", "botocore", "fsspec", "gcsfs", "google", "httpx"),
    *("huggingface_hub", "requests", "sqlite3"),
}


class File(NamedTuple):
    name: str  # below the folder that was listed, with forward slashes
    size: int  # -1 for a link that leads nowhere
    version: str  # changes when the file is written again


def is_url(location: object) -> bool:
    return "://" in str(location)


def as_path(location: str | os.PathLike[str]) -> Path:
    """An absolute path, or for a URL an object that behaves like one."""
    if not is_url(location):
        return Path(location).expanduser().resolve()
    from upath import UPath

    try:
        address, query = split_query(str(location))
        # A signature travels beside the path, so that it never becomes part of a file's name.
        path = UPath(address, params=dict(parse_qsl(query[1:], True))) if query else UPath(location)
        if path.protocol in ("file", "local"):
            decoded = unquote(path.path, errors="surrogateescape")
            return Path(path.path if _is_text(decoded) else decoded).resolve()  # see `storable`
        path.fs.invalidate_cache()  # fsspec keeps listings for as long as the process lives
    except (ImportError, ValueError) as error:
        raise IcdError(f"cannot open {redact(str(location))}: {error}") from None
    return cast(Path, path)


def storable(location: str) -> str:
    """A path as JSON can hold it and `as_path` reads it back: a URI, if it is not valid text."""
    return location if _is_text(location) else Path(location).absolute().as_uri()


def _is_text(name: str) -> bool:
    return not re.search("[\udc80-\udcff]", name)


def open_stream(path: Path, block_bytes: int = 4 << 20) -> BinaryIO:
    """A file to read most of, in any order. fsspec's default would fetch 50 MiB at each jump."""
    if not is_url(path):
        return path.open("rb")
    remote: Any = path
    return remote.fs.open(remote.path, "rb", block_size=block_bytes, cache_type="blockcache")


def fetch_range(path: Path, offset: int, size: int) -> bytes:
    """Exactly these bytes of a file behind a URL, in one request."""
    remote: Any = path
    data = remote.fs.cat_file(remote.path, start=offset, end=offset + size) if size else b""
    return data[offset : offset + size] if len(data) > size else data  # a server with no ranges


def split_query(location: str) -> tuple[str, str]:
    """A web address, and its query from the question mark on. Elsewhere a "?" is just a letter."""
    address, mark, query = location.partition("?")
    return (address, mark + query) if re.match("https?://", location) else (location, "")


def redact(text: str) -> str:
    """The text without the passwords and signatures of the URLs in it."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("", text))


def is_storage_fault(error: BaseException) -> bool:
    """Whether a disk or a store failed. Their libraries often raise errors that are no OSError."""
    library = type(error).__module__.partition(".")[0]
    return isinstance(error, OSError) or library in _STORE_LIBRARIES


def refuse_inside(out: Path, source: Path) -> None:
    """Stop if `out` is `source` or lies below it. Both are as `as_path` returns them."""
    if f"{out}/".startswith(str(source).rstrip("/") + "/"):
        raise IcdError(f"{out} is inside the source, which is never written to; give another OUT")


def is_litter(name: str) -> bool:
    """Whether a path holds something that an operating system or a tool left behind."""
    return bool(_LITTER.search(name))


def describe(root: Path, name: str) -> File:
    """The size and version of the file `name` below `root`."""
    path = root / name
    if is_url(path):
        return _remote_file(name, cast(Any, path).fs.info(cast(Any, path).path))
    return _local_file(name, path)


def walk(folder: Path, deep: bool = True) -> Iterator[File]:
    """The files in a folder, and if `deep` in its subfolders, in any order and without litter."""
    if not is_url(folder):
        if folder.is_dir():
            yield from _walk_local(folder, "", deep, {folder.resolve()})
        return
    remote: Any = folder
    remote.fs.invalidate_cache()
    prefix = remote.path.rstrip("/") + "/"
    found = remote.fs.find(prefix, maxdepth=None if deep else 1, detail=True)
    for path, details in found.items():
        name = path.removeprefix(prefix)
        if details["type"] == "file" and name and not name.endswith("/") and not is_litter(name):
            yield _remote_file(name, details)


def _walk_local(folder: Path, prefix: str, deep: bool, ancestors: set[Path]) -> Iterator[File]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_litter(entry.name):
                continue
            if not entry.is_dir():
                yield _local_file(prefix + entry.name, entry)
            elif deep and (real := Path(entry).resolve()) not in ancestors:  # links may loop
                yield from _walk_local(real, f"{prefix}{entry.name}/", deep, ancestors | {real})


def _local_file(name: str, path: Path | os.DirEntry[str]) -> File:
    try:
        status = path.stat()
    except OSError:
        return File(name, -1, "")
    return File(name, status.st_size, f"{status.st_size}-{status.st_mtime_ns}")


def _remote_file(name: str, details: dict[str, Any]) -> File:
    marks = ("ETag", "etag", "generation", "blob_id", "mtime", "last_modified", "created")
    mark = next((details[key] for key in marks if details.get(key)), "")
    return File(name, details["size"] or 0, f"{details['size']}-{mark}")


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that appears under `path` whole or not at all."""
    with explaining_write_faults(path), (_uploading if is_url(path) else _renaming)(path) as file:
        yield file


@contextmanager
def explaining_write_faults(path: Path) -> Iterator[None]:
    """Turn an OSError inside it into an error for the user that names `path`."""
    try:
        yield
    except OSError as error:
        raise IcdError(
            f"cannot write {redact(str(path))}: {error.strerror or error}. "
            "What is finished is kept; mend that and run the same command again."
        ) from error


@contextmanager
def _renaming(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        with partial.open("wb", buffering=1 << 20) as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _uploading(path: Any) -> Iterator[BinaryIO]:
    # Through a local file, so that a slow shard holds no connection and an upload can be retried.
    with tempfile.NamedTemporaryFile() as file:
        yield cast(BinaryIO, file)
        file.flush()
        path.fs.put_file(file.name, path.path)


def write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode())


def remove_partial_files(folder: Path) -> None:
    """Clear what killed writers left behind."""
    if not is_url(folder):
        for partial in folder.glob(f".*{PARTIAL}"):
            partial.unlink(missing_ok=True)

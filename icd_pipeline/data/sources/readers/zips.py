"""Zip archives, which hold what a folder would. A span's offset is that of the member's header."""

import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from icd_pipeline.data.sources.archives import archive_entries, clean_name
from icd_pipeline.data.sources.catalog import Catalog
from icd_pipeline.data.sources.entries import Entry, SpanReader, printable
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import Reader
from icd_pipeline.data.sources.zip_members import METHODS
from icd_pipeline.errors import BadFile
from icd_pipeline.system.storage import is_litter, open_stream

_ENCRYPTED, _NAME_IS_UTF8 = 0x01, 0x800  # flags


class ZipReader(Reader):
    suffixes = (".zip",)

    def entries(
        self, root: Path, name: str, settings: SourceSettings, head: int | None = None
    ) -> Iterator[Entry]:
        with closing(Catalog(name)) as catalog, closing(SpanReader(root)) as reader:
            with _opened(root, name) as archive:
                catalog.add(
                    (member, info.header_offset, info.file_size)
                    for member, info in files_of(archive, name, settings.encoding)
                )
            yield from archive_entries(
                catalog, settings, lambda span: [reader.read(span, span.size)]
            )

    def members(self, root: Path, name: str) -> Iterator[tuple[str, int]]:
        with _opened(root, name) as archive:
            yield from ((member, info.file_size) for member, info in files_of(archive, name))


@contextmanager
def _opened(root: Path, name: str) -> Iterator[zipfile.ZipFile]:
    try:
        with open_stream(root / name) as file, zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise BadFile(f"{printable(name)} is cut short, or is not a zip: {error}") from error
    except OSError as error:
        raise BadFile(f"cannot read {printable(name)}: {error}") from error


def files_of(
    archive: zipfile.ZipFile, name: str, encoding: str | None = None
) -> Iterator[tuple[str, zipfile.ZipInfo]]:
    """Each file that is no litter, with the name that its entry knows it by."""
    for info in archive.infolist():
        member = clean_name(_name_of(info, encoding).replace("\\", "/"))
        if info.is_dir() or is_litter(member):
            continue
        if info.flag_bits & _ENCRYPTED:
            raise BadFile(f"{printable(name)} has a password; unpack it first")
        if info.compress_type not in METHODS:
            raise BadFile(f"{printable(name)} is compressed in an unusual way; unpack it first")
        yield member, info


def _name_of(info: zipfile.ZipInfo, encoding: str | None) -> str:
    """macOS and Linux write UTF-8 without saying so, and Windows its own code page."""
    if not info.flag_bits & _NAME_IS_UTF8:
        for likely in filter(None, ("utf-8", encoding)):
            with suppress(UnicodeError):
                return info.filename.encode("cp437").decode(likely)
    return info.filename

"""The samples of a folder or an archive: first the rows of the files that describe its images,
then the images that none of them names."""

import logging
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path

from icd_pipeline.data.sources import rows
from icd_pipeline.data.sources.caption_files import NoRows, TableRow
from icd_pipeline.data.sources.captions import find_caption
from icd_pipeline.data.sources.catalog import Catalog
from icd_pipeline.data.sources.columns import CAPTION_SUFFIXES
from icd_pipeline.data.sources.companions import find_companions
from icd_pipeline.data.sources.entries import Entry, parse_json, printable
from icd_pipeline.data.sources.finder import Finder
from icd_pipeline.data.sources.members import (
    Member,
    is_image,
    is_numbered,
    is_paperwork,
    split_suffix,
)
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.errors import BadFile, IcdError
from icd_pipeline.system.text import decode_text

_NAMED_FOR_CAPTIONS = re.compile(r"cap|prompt|meta|descr|token|text", re.IGNORECASE)
# Statistics, and COCO's boxes, which can take gigabytes to parse.
_NO_CAPTIONS = re.compile(r"(instances|person_keypoints|panoptic|stuff)_.*\.json|.*stats\.json")
_ROWS_TRIED = 200
# Thousands of small files are captions that have lost their images, and not tables.
_SMALL_FILES_TRIED, _SMALL_BYTES = 200, 4096
_ONE_SAMPLE_BYTES = 1 << 20
_FILES_NAMED = 5
log = logging.getLogger(__name__)


@dataclass
class Described:
    catalog: Catalog
    settings: SourceSettings
    as_file: Callable[[Member], AbstractContextManager[Path]]  # for as long as it is read
    locate: Callable[[Finder, str, str], Entry]  # by a table's name and a path in one of its rows
    passed_over: list[str] = field(default_factory=list)  # files that may hold captions

    def entries(
        self, tables: Sequence[Member], doubtful: Collection[Member], whole: bool = True
    ) -> Iterator[Entry]:
        """`tables` are known to describe the images. Of the `doubtful` files, which go with no one
        image, the rows tell. Unless the catalog is `whole`, a file may only seem to be alone."""
        doubtful = sorted(filter(self._may_hold_captions, doubtful), key=_plainest_first)
        uncaptioned, may_explain = None, bool(doubtful or self.passed_over)
        for entry in chain(
            *map(self._known, tables), self._found(doubtful), self._rest(doubtful, whole)
        ):
            if may_explain and not uncaptioned and entry.image and self._lacks_caption(entry):
                uncaptioned = entry.key
            yield entry
        if uncaptioned and self.passed_over:
            log.warning(
                "%s has no caption. These files were passed over, and may hold captions: %s",
                self._shown(uncaptioned),
                ", ".join(map(printable, self.passed_over[:_FILES_NAMED])),
            )

    def _may_hold_captions(self, file: Member) -> bool:
        if is_paperwork(file.name) or _NO_CAPTIONS.fullmatch(posixpath.basename(file.name)):
            return False
        if self.catalog.archive and is_numbered(file.name):  # of a sample, like all its numbers
            return False
        is_words = split_suffix(file.name)[1] in (*CAPTION_SUFFIXES, "json")
        return not (is_words and self.catalog.join_views(file))

    def _known(self, table: Member) -> Iterator[Entry]:
        try:
            yield from self._entries(table, lambda finder, found: found)
        except rows.NoImages:
            if not self.catalog.archive:
                raise
            self.passed_over.append(table.name)

    def _entries(
        self, table: Member, keep: Callable[[Finder, Iterator[TableRow]], Iterable[TableRow]]
    ) -> Iterator[Entry]:
        archive, finder = self.catalog.archive, Finder(self.catalog, table.name)
        self.catalog.claim(table, table.name)
        with self.as_file(table) as path:
            kept = keep(finder, rows.table_rows(path, self.settings))
            try:
                for entry in rows.table_entries(
                    kept,
                    archive or table.name,
                    self.settings,
                    lambda named: self.locate(finder, table.name, named),
                ):
                    self._claim_side_images(entry, table.name)
                    yield entry
            except BadFile as error:
                raise BadFile(f"{archive}: {error}" if archive else str(error)) from error

    def _claim_side_images(self, entry: Entry, table: str) -> None:
        """A second picture that a row names, such as a mask or a condition, is the row's."""
        for value in entry.fields.values():
            for path in filter(rows.is_image_file, value if isinstance(value, list) else [value]):
                beside = self.catalog.find(rows.relative_to_root(table, path))
                image = beside or (self.catalog.find(path) if "/" in path else None)
                if image and not self.catalog.has_caption_file(image):
                    self.catalog.claim(image, table)

    def _found(self, files: Iterable[Member]) -> Iterator[Entry]:
        small, lost = 0, set[str]()
        for file in files:
            small += file.span.size < _SMALL_BYTES
            worth_trying = file.span.size >= _SMALL_BYTES or small <= _SMALL_FILES_TRIED
            if worth_trying and self._is_table(file):
                yield from self._entries(file, partial(self._new_rows, file.name, lost))

    def _is_table(self, file: Member) -> bool:
        head: list[TableRow] = []
        fault = None
        try:
            with self.as_file(file) as path, closing(rows.table_rows(path, self.settings)) as found:
                head.extend(islice(found, _ROWS_TRIED))
        except (NoRows, rows.NoImages):
            pass
        except IcdError as error:
            fault = error
        describes = self._describes_images(file.name, head)
        # Reading it will name its fault; but someone's notes on two photos must not stop a run.
        if describes and (not fault or _is_likely(file.name)):
            return True
        if fault and (describes or _is_likely(file.name)):
            log.warning("%s was passed over: %s", self._shown(file.name), fault)
        # Any other text file is a caption that has lost its image, and is counted as that.
        if _is_likely(file.name) or split_suffix(file.name)[1] not in CAPTION_SUFFIXES:
            self.passed_over.append(file.name)
        return False

    def _describes_images(self, table: str, head: list[TableRow]) -> bool:
        is_likely, finder = _is_likely(table), Finder(self.catalog, table)
        if not any(_is_wording(self._caption(row), is_likely) for row in head):
            return False
        named = [path for row in head for path in rows.image_paths(row, self.settings)]
        if any(map(finder.matches, named)):
            return True
        return is_likely and len(named) > 1 and all(map(rows.is_image_file, named))  # all are lost

    def _new_rows(
        self, table: str, lost: set[str], finder: Finder, table_rows: Iterator[TableRow]
    ) -> Iterator[TableRow]:
        """The rows for images that have no caption yet. A caption file beside the image wins, as
        that is the one that people edit. `lost` has the paths that other files named in vain."""
        repeats, lost_here = 0, set()
        for row in filter(self._caption, table_rows):
            path = next(iter(rows.image_paths(row, self.settings)), "")
            images = finder.matches(path) if path else []
            if len(images) != 1:
                lost_here.add(path)
                is_new = path not in lost
            elif self.catalog.claimant(images[0].name) not in (None, table):
                is_new, repeats = False, repeats + 1
            else:
                is_new = rows.is_metadata(table) or not self.catalog.has_caption_file(images[0])
            if is_new:
                yield row
        lost |= lost_here
        if repeats:
            log.warning(
                "%s has captions for images that another file describes too (rows passed over: "
                "%d); to use them, give it as the SOURCE",
                self._shown(table),
                repeats,
            )

    def _rest(self, lone_files: Iterable[Member], whole: bool) -> Iterator[Entry]:
        count, example = 0, ""
        for count, companion in enumerate(find_companions(self.catalog), 1):  # noqa: B007
            self.catalog.claim(companion, "")
            example = example or companion.name
        if count and not (self.catalog.archive and is_numbered(example)):
            log.info(
                "%s is a mask or a conditioning picture, not a sample (such files: %d)",
                self._shown(example),
                count,
            )
        yield from self.catalog.entries()
        for file in filter(self._is_lost_caption, lone_files if whole else ()):
            yield Entry(file.span.file, split_suffix(file.name)[0], json=file.span)

    def _is_lost_caption(self, file: Member) -> bool:
        """Whether it is one image's JSON. Most lone JSON files are settings or statistics."""
        stem, suffix = split_suffix(file.name)
        if suffix != "json" or file.span.size > _ONE_SAMPLE_BYTES:
            return False
        if self.catalog.claimant(file.name) or self.catalog.has_caption_file(file):
            return False
        with suppress(ValueError, OSError, BadFile), self.as_file(file) as path:
            fields = parse_json(decode_text(path.read_bytes(), self.settings.encoding))
            if isinstance(fields, dict):
                column, text = find_caption(fields, self.settings.caption_column)
                is_general = str(column).lower() in ("description", "title", "captions")
                return bool(text) and (is_image(stem) or not is_general)
        return False

    def _caption(self, row: TableRow) -> str:
        with suppress(UnicodeError):
            return find_caption(row, self.settings.caption_column, self.settings.encoding)[
                1
            ].strip()
        return ""

    def _lacks_caption(self, entry: Entry) -> bool:
        return entry.caption is None and entry.json is None and not self._caption(entry.fields)

    def _shown(self, name: str) -> str:
        archive = self.catalog.archive
        return printable(f"{name} in {archive}" if archive else name)


def _is_likely(name: str) -> bool:
    return bool(_NAMED_FOR_CAPTIONS.search(posixpath.basename(split_suffix(name)[0])))


def _plainest_first(file: Member) -> tuple[bool, bool, int, str]:
    """meta_cap.json before meta_clean.json, and Flickr8k.token.txt before its lemmas."""
    name = file.name
    return not rows.is_metadata(name), not _is_likely(name), len(posixpath.basename(name)), name


def _is_wording(text: str, is_likely: bool) -> bool:
    """Not a class number, a box, a checksum or another file's name."""
    words = text.split()
    if not any(map(str.isalpha, text)) or is_image(words[0].partition("#")[0]):
        return False
    return is_likely or sum(word[0].isalpha() for word in words) > 1 or not text.isascii()

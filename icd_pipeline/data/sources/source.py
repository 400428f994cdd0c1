"""A source: which files hold its samples, and the reader that streams each."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar

from icd_pipeline.data.sources import readers
from icd_pipeline.data.sources.entries import Entry, load, require_captions
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.errors import BadFile, IcdError
from icd_pipeline.records import Sample
from icd_pipeline.system.plugins import all_classes
from icd_pipeline.system.storage import File

REST = "."  # stands for all that is not a shard file: loose images, or a stream
SourceLike = Any  # a path, a pattern, a URL, "hf:NAME", or a dataset object of `datasets`


class Reader(ABC):
    """One kind of source. A kind of file sets `suffixes`; any other kind overrides `open`."""

    suffixes: ClassVar[tuple[str, ...]] = ()  # in lower case, such as ".tar"
    asked_last: ClassVar[bool] = False  # it opens whatever no other reader does

    @classmethod
    def open(cls, given: SourceLike, settings: SourceSettings) -> "Source | None":
        """The whole source, if what the user gave is of this kind."""
        return None

    @abstractmethod
    def entries(
        self, root: Path, name: str, settings: SourceSettings, head: int | None = None
    ) -> Iterator[Entry]:
        """The samples of `root / name`, in the same order each time; BadFile if it is damaged.

        A preview gives `head`, and the reader may then stop after that many bytes.
        """

    def members(self, root: Path, name: str) -> Iterator[tuple[str, int]]:
        """For an archive, the name and size of each file that unpacking it would give."""
        return iter(())


@dataclass
class Source:
    location: str  # as it can be given again; it holds no credential
    root: Path
    settings: SourceSettings
    files: list[File]  # the shard files by name, and then perhaps REST
    readers: dict[str, Reader]  # by file name
    folders: list[Path] = field(default_factory=list)  # read whole, so OUT may not lie in them
    is_stream: bool = False  # it has no files, and may have no end
    expected_samples: int | None = None
    passed_over: list[str] = field(default_factory=list)  # files that may hold captions

    def entries(self, name: str, head: int | None = None) -> Iterator[Entry]:
        if name not in self.readers:
            raise BadFile(f"{self.location} has changed: it no longer holds {name!r}")
        return self.readers[name].entries(self.root, name, self.settings, head)

    def samples(self, name: str) -> Iterator[Sample]:
        return load(self.entries(name), self.root, self.settings)


def reader_classes() -> list[type[Reader]]:
    """Every reader that a file in `readers/` defines."""
    found = all_classes(readers.__name__, Reader)  # type: ignore[type-abstract]
    return sorted(found, key=lambda reader: reader.asked_last)


def open_source(given: SourceLike, settings: SourceSettings | None = None) -> Source:
    """List the source and find each file's reader. No image is read."""
    for reader in reader_classes():
        if source := reader.open(given, settings or SourceSettings()):
            return source
    raise IcdError(f"a source is a path or a Hugging Face dataset, not {type(given).__name__}")


def require_caption_column(source: Source) -> None:
    """Stop at a mistyped `source.caption_column` before any work is done."""
    if chosen := source.settings.caption_column:
        starts = (
            islice(source.entries(file.name, head), 1000)
            for head in (16 << 20, None)  # a tar's captions may all come after its images
            for file in source.files[:3]
        )
        with suppress(BadFile):  # the run names it, after it has finished the others
            require_captions(
                chain.from_iterable(starts), source.root, chosen, source.settings.encoding
            )

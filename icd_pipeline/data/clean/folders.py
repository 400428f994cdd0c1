"""Loose files again: images, what lies beside them, and the tables that name them."""

import os
import posixpath
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from icd_pipeline.data.clean.labels import Labels
from icd_pipeline.data.clean.owners import Owners
from icd_pipeline.data.clean.parts import CleanJob, Part
from icd_pipeline.data.clean.receipts import Copy
from icd_pipeline.data.clean.rows import RowCleaner
from icd_pipeline.data.clean.steps import Step, new_files, plan_steps, require_unchanged
from icd_pipeline.data.clean.tables import clean_listing
from icd_pipeline.data.clean.trainers import mask_names
from icd_pipeline.data.clean.verdicts import CleanSettings, Verdict
from icd_pipeline.data.executors.tasks import Tick
from icd_pipeline.data.sources.entries import Span, printable
from icd_pipeline.data.sources.members import split_suffix
from icd_pipeline.data.sources.pieces import batched
from icd_pipeline.data.sources.rows import relative_to_root
from icd_pipeline.data.sources.source import Source
from icd_pipeline.errors import BadFile
from icd_pipeline.system.storage import File, describe

_PART_FILES, _PART_BYTES = 500, 64 << 20
_OUTSIDE = "images"  # where the images go that a table names outside its own folder


class LooseFiles:
    """All of a source that is not a shard file. Names are those that the files have in the copy."""

    def __init__(self, source: Source, files: Iterable[File], labels: Mapping[str, Labels]) -> None:
        """`labels` go by the source's files that name loose images."""
        listed = {file.name: file for file in files if file.size >= 0}
        samples: dict[str, Verdict] = {}
        for name, its_labels in labels.items():
            for entry in source.entries(name):
                if isinstance(image := entry.image, Span) and image.size >= 0:
                    samples[image.file] = its_labels.of_file(image.file) or next(
                        its_labels.of_entries([entry], source.root, source.settings)
                    )
                    if image.file not in listed:
                        listed[image.file] = describe(source.root, image.file)
        self.places = _places(listed, source.root)
        self.files = {self.places.get(name, name): file for name, file in listed.items()}
        if len(self.files) < len(listed):
            raise BadFile(f"the source has files of the same name in and outside {source.root}")
        self.samples = {self.places.get(name, name): found for name, found in samples.items()}
        self.kept = [name for name, verdict in self.samples.items() if verdict.kept]
        self._labels = list(labels.values())

    def parts(self, settings: CleanSettings) -> Iterator[Part]:
        masks = mask_names(self.samples, settings.trainer) if settings.marked == "mask" else {}
        owners = Owners(self.samples)
        steps = list(plan_steps(dict.fromkeys(sorted(self.files)), owners, masks))
        if tables := [self.files[step.name] for step in steps if step.lists_images]:
            yield _Tables(tables, self.samples, self.places, self._labels)
        steps = [step for step in steps if not step.lists_images]
        for some in batched(steps, _PART_FILES, self._size, _PART_BYTES):
            names = (name for step in some for name in (step.name, step.mask))
            yield _Files(some, {name: self.files[name] for name in names if name in self.files})

    def _size(self, step: Step) -> int:
        return self.files[step.name].size


def _places(names: Iterable[str], root: Path) -> dict[str, str]:
    """A name inside the copy for each file that a table names by an absolute path, or by `..`."""
    paths = {name: os.path.normpath(root / name) for name in names if name.startswith(("/", "../"))}
    outside = [path for path in paths.values() if not Path(path).is_relative_to(str(root))]
    above = os.path.commonpath(map(posixpath.dirname, outside)) if outside else ""
    return {
        name: posixpath.relpath(path, root)
        if Path(path).is_relative_to(str(root))
        else posixpath.join(_OUTSIDE, posixpath.relpath(path, above))
        for name, path in paths.items()
    }


class _Files(Part):
    def __init__(self, steps: Sequence[Step], files: Mapping[str, File]) -> None:
        super().__init__(steps[0].name, steps, files)
        self._steps, self._files = steps, files

    def write(self, job: CleanJob, copy: Copy, tick: Tick) -> None:
        def read(name: str) -> bytes:
            try:
                return (job.root / self._files[name].name).read_bytes()
            except OSError as error:
                raise BadFile(f"cannot read {printable(name)}: {error}") from error

        for step in self._steps:
            if step.is_dropped:  # a run that was killed may have copied it by older labels
                (copy.out / step.name).unlink(missing_ok=True)
            elif step.verdict is None:  # it may be a film, or a model
                path = job.root / self._files[step.name].name
                with path.open("rb") as file, copy.open(step.name) as out:
                    shutil.copyfileobj(file, out)
                copy.tally["other_files"] += 1
            else:
                for name, data in new_files(step, read):
                    copy.write(name, data)
            if step.is_sample and step.verdict:
                if step.is_dropped and step.verdict.concepts:  # its mark may have been retouched
                    require_unchanged(step.name, read(step.name), step.verdict)
                step.verdict.count_in(copy.tally)
                tick(1)


class _Tables(Part):
    def __init__(
        self,
        tables: Sequence[File],
        samples: Mapping[str, Verdict],
        places: Mapping[str, str],
        labels: Sequence[Labels],
    ) -> None:
        super().__init__(tables[0].name, tables, samples)
        self._tables, self._samples, self._places, self._labels = tables, samples, places, labels

    def write(self, job: CleanJob, copy: Copy, tick: Tick) -> None:
        owners = Owners(self._samples)
        folders = set(map(posixpath.dirname, self._samples))
        for name, _, _ in self._tables:
            stem, suffix = split_suffix(name)
            is_index = (
                suffix == "parquet" and stem in folders and posixpath.basename(stem).isdigit()
            )
            by_path = partial(self._named, job, owners, name)
            cleaner = RowCleaner(
                copy.tally, partial(owners.of_key, stem) if is_index else by_path, self._held
            )
            with copy.open(name) as out:
                clean_listing(
                    job.root / name, out, cleaner, job.reading, "key" if is_index else None
                )

    def _named(
        self, job: CleanJob, owners: Owners, table: str, path: str
    ) -> tuple[Verdict, str] | None:
        """A path that would lead from the copy back to the source is made to lead to the copy."""
        given = relative_to_root(table, path)
        if not given.startswith(("/", "../")):
            return owners.of_cell(table, path)
        inside = posixpath.relpath(os.path.realpath(job.root / given), job.root)
        name = self._places.get(given, inside)
        if name not in self._samples:
            return owners.of_cell(table, path)
        if given.startswith("/"):
            return self._samples[name], str(job.out / name)
        return self._samples[name], posixpath.relpath(name, posixpath.dirname(table) or ".")

    def _held(self, image: bytes) -> Verdict | None:
        """For a table that names some images and holds others."""
        return next(filter(None, (labels.of_image(image) for labels in self._labels)), None)

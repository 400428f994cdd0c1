"""Which image a file belongs to, and which image a table's row names."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from icd_pipeline.data.clean.verdicts import Verdict
from icd_pipeline.data.sources.catalog import loosen
from icd_pipeline.data.sources.masks import owner_stem
from icd_pipeline.data.sources.members import group_key, is_image, split_suffix
from icd_pipeline.data.sources.rows import relative_to_root

# What kohya's caches add to an image's stem: cat_1024x0768_flux.npz, cat_te_outputs.npz.
_TRAINER_TAIL = re.compile(r"(_\d+x\d+(_[a-z0-9]+)?|(_(flux|sd3|lumina))?_te(_outputs)?)$")


class Owners:
    """The samples of a folder or an archive, by the names of their images."""

    def __init__(self, samples: Mapping[str, Verdict], in_tar: bool = False) -> None:
        self.samples = samples
        self._by_stem: dict[str, list[str]] = {}
        for name in samples:
            for stem in {name, split_suffix(name)[0], group_key(name, in_tar) or name}:
                self._by_stem.setdefault(stem, []).append(name)

    def of_stem(self, stem: str) -> list[Verdict]:
        return [self.samples[name] for name in self._by_stem.get(stem, ())]

    def of_file(self, name: str) -> list[Verdict]:
        """The samples that a caption, a mask or the like belongs to; mostly one."""
        if (stem := name.rpartition(".")[0]) in self._by_stem:  # as for nearly every file
            return self.of_stem(stem)
        for stem in _stems(name):
            if stem in self._by_stem:
                return self.of_stem(stem)
        if posixpath.dirname(name) in self._folders or "/" not in name:
            return []
        # A folder with no samples of its own, such as masks/ or labels/, mirrors another.
        nearest = filter(None, (self._nearest(name, stem) for stem in _stems(name)))
        return [self.samples[owner] for owner in next(nearest, [])]

    def named(self, table: str, path: str) -> str | None:
        """The image that a row of `table` means by `path`, which may lack its folder or suffix."""
        name = relative_to_root(table, path)
        for guess in (name, path, relative_to_root(table, f"images/{path}")):
            if guess in self.samples:
                return guess
            if len(images := self._by_stem.get(guess, [])) == 1:
                return images[0]
        if not is_image(name):
            nearest = self._nearest(name, name)
        else:
            alike = self._nearest(name, split_suffix(name)[0])
            nearest = [found for found in alike if split_suffix(found)[1] == split_suffix(name)[1]]
        return nearest[0] if len(nearest) == 1 else None

    def of_cell(self, table: str, path: str) -> tuple[Verdict, str] | None:
        """For a `RowCleaner` of that table."""
        name = self.named(table, path)
        return (self.samples[name], path) if name else None

    def of_key(self, folder: str, key: str) -> tuple[Verdict, str] | None:
        """For a `RowCleaner` of img2dataset's index, whose rows have the images' stems as keys."""
        verdicts = self.of_stem(posixpath.join(folder, key))
        return (verdicts[0], key) if verdicts else None

    def _nearest(self, name: str, stem: str) -> list[str]:
        """Of the images with that stem in any folder, those that share most folders with `name`."""
        alike = self._by_base.get(loosen(posixpath.basename(stem)), [])
        folders = set(name.split("/")[:-1])
        shared = {found: len(folders.intersection(found.split("/")[:-1])) for found in alike}
        most = max(shared.values(), default=0)
        return [found for found in alike if shared[found] == most]

    @cached_property
    def _folders(self) -> set[str]:
        return set(map(posixpath.dirname, self.samples))

    @cached_property
    def _by_base(self) -> dict[str, list[str]]:
        by_base: dict[str, list[str]] = {}
        for name in self.samples:
            by_base.setdefault(loosen(posixpath.basename(split_suffix(name)[0])), []).append(name)
        return by_base


def _stems(name: str) -> Iterator[str]:
    """From the most exact: a.jpg.txt gives a.jpg, and then a."""
    stem = name.replace("/._", "/").removeprefix("._")  # macOS keeps a file's attributes so
    while (shorter := split_suffix(stem)[0]) != stem:
        stem = shorter
        yield stem
        if tail := _TRAINER_TAIL.search(stem):
            yield stem[: tail.start()]
        if owner := owner_stem(stem):
            yield owner

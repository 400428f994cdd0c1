"""Which file a table's row means, when it gives too little of the path, or another machine's."""

import posixpath
import re
from functools import cached_property

from icd_pipeline.data.sources.catalog import Catalog, loosen
from icd_pipeline.data.sources.entries import Entry, printable
from icd_pipeline.data.sources.masks import mask_folder
from icd_pipeline.data.sources.members import Member, is_image, split_suffix
from icd_pipeline.data.sources.rows import is_metadata, relative_to_root
from icd_pipeline.errors import BadSample
from icd_pipeline.system.storage import is_url

_ABSOLUTE = re.compile(r"/|[a-z]:/")


class Finder:
    """Looks for the images that the rows of `table` name. A wrong image is worse than none."""

    def __init__(self, catalog: Catalog, table: str) -> None:
        self._catalog, self._table = catalog, table

    def matches(self, path: str) -> list[Member]:
        """The members that `path` may mean; it is clear if there is one."""
        table, path = self._table, path.replace("\\", "/")
        places = [relative_to_root(table, path), relative_to_root(table, f"images/{path}")]
        if "/" in path or not is_metadata(table):  # else the root's 1.jpg replaces a lost one
            places.insert(1, path)
        for place in places:
            if member := self._catalog.find(place):
                return [member]
            if not is_image(path) and (images := self._catalog.images_at(place)):
                return images
        return [] if is_url(path) else self._elsewhere(loosen(posixpath.normpath(path)))

    def entry(self, path: str) -> Entry | None:
        """The entry for the image, which is then the table's; None if there is no such image."""
        matches = self.matches(path)
        if len(matches) == 1:
            self._catalog.claim(matches[0], self._table)
            return self._catalog.entry_of(matches[0])
        if not matches:
            return None
        both = " or ".join(printable(member.name) for member in matches[:2])
        problem = BadSample("ambiguous_file", f"{path} may be {both}; give its whole path")
        return Entry(self._catalog.archive or self._table, path, problem=problem)

    def _elsewhere(self, path: str) -> list[Member]:
        base = posixpath.basename(path)
        namesakes = self._catalog.namesakes(split_suffix(base)[0] if is_image(base) else base)
        fitting = [image for image in namesakes if self._fits(image.name, path)]
        pictures = [image for image in fitting if not mask_folder(image.name)] or fitting
        beside = posixpath.join(posixpath.dirname(self._table), "")
        for homes in (self._named_folders, (beside,)):
            near = [image for image in pictures if image.name.startswith(homes)]
            # A namesake in another split's or another table's folder is another image.
            if any(f"{folder}/".startswith(homes) for folder in self._folders):
                return near
        return [] if is_metadata(self._table) else pictures

    def _fits(self, name: str, path: str) -> bool:
        name = loosen(name if is_image(path) else split_suffix(name)[0])
        if f"/{name}".endswith(f"/{path}"):
            return True
        below_table = name.removeprefix(loosen(posixpath.dirname(self._table)) + "/")
        return bool(_ABSOLUTE.match(path)) and path.endswith(f"/{below_table}")

    @cached_property
    def _folders(self) -> set[str]:
        return self._catalog.image_folders()

    @cached_property
    def _named_folders(self) -> tuple[str, ...]:
        """Such as train2017/ for captions_train2017.json."""
        stem = loosen(split_suffix(posixpath.basename(self._table))[0])
        words = {stem, *re.split(r"[\W_]+", stem)}
        return tuple(f"{name}/" for name in self._folders if words & set(loosen(name).split("/")))

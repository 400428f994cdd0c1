"""From named files, in a folder or an archive, to the files of their cleaned copy."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from icd_pipeline.data.clean import pictures
from icd_pipeline.data.clean.labels import changed_image
from icd_pipeline.data.clean.owners import Owners
from icd_pipeline.data.clean.verdicts import CROPPED, Verdict
from icd_pipeline.data.sources.members import is_image, split_suffix
from icd_pipeline.data.sources.rows import CAPTION_FILE_SUFFIXES, SUFFIXES
from icd_pipeline.errors import BadFile, BadSample
from icd_pipeline.records import checksum

_LATENTS = "npz"  # kohya's cache of the whole image, mark and all


class Step(NamedTuple):
    """What happens to one file."""

    name: str
    verdict: Verdict | None = None  # its image's
    is_sample: bool = False
    mask: str | None = None  # where the sample's loss mask goes
    has_mask: bool = False  # the source has a file of that name

    @property
    def lists_images(self) -> bool:
        """Whether it may be a table or a file of many captions."""
        return self.verdict is None and self.name.lower().endswith(SUFFIXES + CAPTION_FILE_SUFFIXES)

    @property
    def is_dropped(self) -> bool:
        if self.verdict and self.verdict.outcome == CROPPED:
            return split_suffix(self.name)[1] == _LATENTS
        return bool(self.verdict and not self.verdict.kept)


def plan_steps(names: Collection[str], owners: Owners, masks: Mapping[str, str]) -> Iterator[Step]:
    """A step for each name, but for a mask that its sample's step writes. `masks` go by sample."""
    taken = set(masks.values())
    for name in names:
        if verdict := owners.samples.get(name):
            mask = masks.get(name)
            yield Step(name, verdict, True, mask, mask in names)
        elif name not in taken:
            verdicts = owners.of_file(name)
            if len(verdicts) > 1:  # it stays, and as it is, unless all of its images go or change
                verdicts.sort(key=lambda verdict: (not verdict.kept, verdict.outcome == CROPPED))
            yield Step(name, verdicts[0] if verdicts else None)


def new_files(step: Step, read: Callable[[str], bytes]) -> Iterator[tuple[str, bytes]]:
    """The step's file, cropped if it must be, and then its mask."""
    data, verdict = read(step.name), step.verdict
    if verdict and step.is_sample:
        require_unchanged(step.name, data, verdict)
    try:
        is_cropped = verdict and verdict.outcome == CROPPED
        yield step.name, _cropped(step, data, verdict) if verdict and is_cropped else data
        if verdict and step.mask:
            existing = read(step.mask) if step.has_mask else None
            yield step.mask, pictures.loss_mask(data, verdict, existing)
    except BadSample as error:
        raise BadFile(f"cannot clean {step.name} or its mask: {error.detail}") from error


def require_unchanged(name: str, image: bytes, verdict: Verdict) -> None:
    if checksum(image) != verdict.checksum:
        raise changed_image(name)


def _cropped(step: Step, data: bytes, verdict: Verdict) -> bytes:
    if step.is_sample:
        return pictures.crop(data, verdict)
    if is_image(step.name):
        return pictures.crop_alike(data, verdict)
    if split_suffix(step.name)[1] == "json":
        with suppress(ValueError):
            fields = json.loads(data)
            if isinstance(fields, dict) and (size := new_size(fields, verdict)):
                return json.dumps(fields | size, indent=4 if b"\n " in data else None).encode()
    return data


def new_size(fields: Mapping[str, Any], verdict: Verdict) -> dict[str, Any]:
    """The `width` and `height` of a crop, if the fields give the size that the image had."""
    names = {name.lower(): name for name in fields}
    width, height = names.get("width", ""), names.get("height", "")
    old = [str(fields.get(name)).removesuffix(".0") for name in (width, height)]
    if not verdict.window or sorted(old) != sorted(map(str, verdict.size)):
        return {}
    left, top, right, bottom = verdict.window
    same_type = type(fields[width])
    return {width: same_type(right - left), height: same_type(bottom - top)}

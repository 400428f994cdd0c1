"""Which images of a folder or an archive only go with another, as its mask or its condition."""

import posixpath
from collections import Counter
from collections.abc import Iterator

from icd_pipeline.data.sources.catalog import Catalog
from icd_pipeline.data.sources.masks import is_image_folder, mask_folder, may_be_class, owner_stem
from icd_pipeline.data.sources.members import Member, split_suffix


def find_companions(catalog: Catalog) -> Iterator[Member]:
    """A name alone proves nothing, as `masks/` may hold photos of masks: a companion also has an
    image that it goes with, and no caption file of its own."""
    lead: Counter[str] = Counter()  # in a folder, of images with an owner over those without
    for image in catalog.possible_masks():
        if folder := mask_folder(image.name):
            lead[folder] += (
                1 if _goes_with(catalog, image, _owners_elsewhere(catalog, image)) else -1
            )
    for image in catalog.possible_masks():
        folder = mask_folder(image.name)
        stem = owner_stem(split_suffix(image.name)[0])
        if folder and lead[folder] >= 0:  # the masks of deleted images, too
            is_companion = not catalog.has_caption_file(image)
        elif folder and _is_lossless(image):
            is_companion = _goes_with(catalog, image, _owners_elsewhere(catalog, image))
        else:
            is_companion = _goes_with(catalog, image, catalog.images_at(stem) if stem else [])
        if is_companion or "-masklabel" in image.name or "-condlabel" in image.name:
            yield image


def _owners_elsewhere(catalog: Catalog, image: Member) -> list[Member]:
    stem = posixpath.basename(split_suffix(image.name)[0])
    stems = filter(None, (stem, owner_stem(stem)))
    namesakes = (namesake for each in stems for namesake in catalog.namesakes(each))
    return [namesake for namesake in namesakes if not mask_folder(namesake.name)]


def _goes_with(catalog: Catalog, image: Member, owners: list[Member]) -> bool:
    if not owners or catalog.has_caption_file(image):
        return False
    # Class folders number their files alike, so hats/1.jpg does not make masks/1.jpg a mask.
    if _is_lossless(image) and not may_be_class(mask_folder(image.name) or ""):
        return True
    return any(
        catalog.has_caption_file(owner) or catalog.claimant(owner.name) or _is_main(owner, image)
        for owner in owners
    )


def _is_main(owner: Member, image: Member) -> bool:
    """Whether, seen from the image, its owner lies where a dataset keeps its samples."""
    if not (folder := mask_folder(image.name)):
        return False
    beside = posixpath.join(posixpath.dirname(folder), "")
    first, slash, _ = owner.name.removeprefix(beside).partition("/")
    return owner.name.startswith(beside) and (not slash or is_image_folder(first))


def _is_lossless(image: Member) -> bool:
    return split_suffix(image.name)[1] not in ("jpg", "jpeg", "heic")

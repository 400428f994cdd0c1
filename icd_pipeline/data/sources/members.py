"""Which files of a tar or a folder make up one sample."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from icd_pipeline.data.sources.columns import CAPTION_SUFFIXES
from icd_pipeline.data.sources.entries import Entry, Span
from icd_pipeline.data.sources.masks import owner_stem

# Also formats that cannot be decoded, so that they are reported and not passed over.
IMAGE_SUFFIXES = {
    *("jpg", "jpeg", "jpe", "jfif", "png", "apng", "webp", "gif", "avif", "bmp", "tif", "tiff"),
    *("jp2", "ppm", "pgm", "pbm", "ico", "qoi", "mpo", "heic", "heif", "hif", "jxl", "svg"),
}
_WORD_SUFFIXES = {*CAPTION_SUFFIXES, "json"}
_LABEL_SUFFIXES = {"cls", "class", "label", "id", "url", "tags"}
# As in 000.seg.png, 000.meta.json and cat.jpg.txt: these belong to 000 and to cat.
_COMPANIONS = IMAGE_SUFFIXES | {
    *("mask", "seg", "depth", "normal", "alpha", "edge", "canny", "pose", "thumb", "thumbnail"),
    *("meta", "metadata", "info", "caption", "image"),
}
_PAPERWORK = re.compile(r"(^|/)(readme|licen[cs]e|copying|notice|classes)[^/]*$", re.IGNORECASE)
_WEBDATASET_KEY = re.compile(r"[0-9a-f_-]*\d[0-9a-f_-]*(?=\.)")


class Member(NamedTuple):
    name: str
    span: Span


def split_suffix(name: str) -> tuple[str, str]:
    stem, dot, suffix = name.rpartition(".")
    return (stem, suffix.lower()) if dot and "/" not in suffix else (name, "")


def is_image(name: str) -> bool:
    return split_suffix(name)[1] in IMAGE_SUFFIXES


def is_paperwork(name: str) -> bool:
    return bool(_PAPERWORK.search(name))


def is_numbered(name: str) -> bool:
    """Whether the file's name starts with a key such as WebDataset gives its samples."""
    return bool(_WEBDATASET_KEY.match(name, name.rfind("/") + 1))


def group_key(name: str, in_tar: bool) -> str | None:
    """What the files of one sample share, or None for a file that is no part of a sample.

    WebDataset ends a key at the first dot, which would join photo.v1.jpg with photo.v2.jpg; so
    that rule holds only for its numbered keys.
    """
    stem, suffix = split_suffix(name)
    if not (suffix in IMAGE_SUFFIXES or suffix in _LABEL_SUFFIXES or suffix in _WORD_SUFFIXES):
        return None
    start = name.rfind("/") + 1
    if in_tar and (numbered := _WEBDATASET_KEY.match(name, start)):
        return name[: numbered.end()]
    shorter, inner = split_suffix(stem)
    return shorter if inner in _COMPANIONS else stem


class _Bundle:
    """The members that have one stem."""

    def __init__(self) -> None:
        self.images: list[Member] = []
        self.others: dict[str, Span] = {}

    def has_words(self) -> bool:
        return not _WORD_SUFFIXES.isdisjoint(self.others)


def entries_of(key: str, members: Sequence[Member], tar: str | None) -> Iterator[Entry]:
    """The samples among the members that share a group key; `tar` is None in a folder."""
    rounds: list[dict[str, _Bundle]] = []  # a name that comes again starts another sample
    seen: Counter[str] = Counter()
    for member in members:
        if seen[member.name] == len(rounds):
            rounds.append({})
        stem, suffix = split_suffix(member.name)
        bundle = rounds[seen[member.name]].setdefault(stem, _Bundle())
        seen[member.name] += 1
        if suffix in IMAGE_SUFFIXES:
            bundle.images.append(member)
        else:
            bundle.others[suffix] = member.span
    for bundles in rounds:
        yield from _entries(key, bundles, tar)


def _entries(key: str, bundles: dict[str, _Bundle], tar: str | None) -> Iterator[Entry]:
    main = bundles.get(key) or _Bundle()
    by_image: dict[str, dict[str, Span]] = {}  # named after a whole image: cat.jpg.txt
    image_names = {image.name for bundle in bundles.values() for image in bundle.images}
    for stem, bundle in list(bundles.items()):
        companion = split_suffix(stem)[1] in _COMPANIONS
        if stem == key:
            continue
        if stem in image_names and not bundle.images:
            by_image[stem] = bundles.pop(stem).others
        elif main.images and not bundle.images and (companion or tar):
            prefix = "" if companion else stem[len(key) + 1 :] + "."
            for suffix, span in bundles.pop(stem).others.items():
                main.others.setdefault(prefix + suffix, span)
        elif main.images and not bundle.has_words() and (companion or main.has_words()):
            del bundles[stem]  # a mask or the like, not a picture of its own
    if key in bundles and not main.images:
        _share_among_views(key, bundles)
    for stem, bundle in bundles.items():
        for image in bundle.images:
            name = stem if tar and len(bundle.images) == 1 else image.name
            others = bundle.others | by_image.get(image.name, {})
            yield _entry(tar or image.name, name, image.span, others)
        if not bundle.images and _lacks_its_image(stem, bundle, tar):
            first = next(iter(bundle.others.values()))
            yield _entry(tar or first.file, stem, None, bundle.others)


def _share_among_views(key: str, bundles: dict[str, _Bundle]) -> None:
    """000.txt is the caption of 000.image.jpg, and of both 000.left.png and 000.right.png."""
    views = {
        stem: bundle
        for stem, bundle in bundles.items()
        if bundle.images and bundle.others.keys().isdisjoint(CAPTION_SUFFIXES)
    }
    pictures = [stem for stem in views if not owner_stem(stem)] or list(views)
    if pictures:
        shared = bundles.pop(key).others
        for stem, view in views.items():
            view.others = shared | view.others
            if stem not in pictures:
                del bundles[stem]


def _lacks_its_image(stem: str, bundle: _Bundle, tar: str | None) -> bool:
    """A caption alone is a sample that lost its image. A lone JSON file is mostly statistics."""
    if is_paperwork(stem):
        return False
    numbered = tar and is_numbered(stem + ".")
    return bool(numbered) or any(suffix in bundle.others for suffix in CAPTION_SUFFIXES)


def _entry(source: str, key: str, image: Span | None, others: dict[str, Span]) -> Entry:
    caption = next((suffix for suffix in CAPTION_SUFFIXES if suffix in others), None)
    labels = {suffix: span for suffix, span in others.items() if suffix not in (caption, "json")}
    return Entry(source, key, image, others.get(caption or ""), others.get("json"), {**labels})

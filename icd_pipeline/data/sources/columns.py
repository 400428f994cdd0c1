"""Which field of a row holds the image, and which the caption."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

# In order of preference.
IMAGE_COLUMNS = (
    *("image", "jpg", "jpeg", "png", "webp", "img", "imagebytes", "bytes", "filename"),
    *("imagepath", "imgpath", "filepath", "imagefile", "imagename", "file", "path", "photo"),
    *("images", "imagepaths", "imagefiles", "filenames"),
)
# These may name the image, in a row that has a caption and none of the above.
NAME_COLUMNS = ("target", "targetimage", "imageid", "imgid", "name", "id")
CAPTION_COLUMNS = (
    *("caption", "text", "txt", "captions", "prompt", "alttext", "alt", "description"),
    *("sentence", "title", "sentences", "texts", "conversations", "conversation", "messages"),
)
CAPTION_SUFFIXES = ("txt", "caption", "text")


@lru_cache(4096)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def find_column(columns: Iterable[str], chosen: str | None, usual: Sequence[str]) -> str | None:
    """The chosen column, or else the first with a usual name; case and spacing do not count."""
    return next(iter(find_columns(columns, chosen, usual)), None)


def find_columns(columns: Iterable[str], chosen: str | None, usual: Sequence[str]) -> list[str]:
    """All that `find_column` chooses among, the best first."""
    return _matches(tuple(columns), chosen, tuple(usual))


@lru_cache(256)  # a table's rows all have the same
def _matches(names: tuple[str, ...], chosen: str | None, usual: tuple[str, ...]) -> list[str]:
    if chosen is not None and chosen in names:
        return [chosen]
    by_plain = {_plain(name): name for name in reversed(names)}
    wanted = [_plain(chosen)] if chosen else usual
    return [by_plain[name] for name in wanted if name in by_plain]

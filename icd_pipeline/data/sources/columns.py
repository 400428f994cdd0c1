"""Which field of a row holds the image, and which the caption."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

# In order of preference.
IMAGE_COLUMNS = (
    *("image", "jpg", "jpeg", "png", "webp", "img", "imagebytes", "bytes", "filename"),
    *("imagepath", "imgpath", "filepath", "imagefile", "imagename", "file", "path", "photo"),
)
CAPTION_COLUMNS = (
    *("caption", "text", "txt", "captions", "prompt", "alttext", "alt", "description"),
    *("sentence", "title"),
)
CAPTION_SUFFIXES = ("txt", "caption", "text")


@lru_cache(4096)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def find_column(columns: Iterable[str], chosen: str | None, usual: Sequence[str]) -> str | None:
    """The chosen column, or else the first with a usual name; case and spacing do not count."""
    names = list(columns)
    if chosen in names:
        return chosen
    by_plain = {_plain(name): name for name in reversed(names)}
    wanted = [_plain(chosen)] if chosen else usual
    return next((by_plain[name] for name in wanted if name in by_plain), None)

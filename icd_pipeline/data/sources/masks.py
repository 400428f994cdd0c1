"""The names that trainers give to masks and conditioning pictures."""

import posixpath
import re

_ROLES = (
    r"mask(label)?|cond(label|ition(ing)?)?|control(net)?|depth|canny|edge|hed|normal|alpha|matte"
    r"|trimap|seg(mentation)?|(open)?pose|lineart|scribble"
)
# cat-masklabel.png (OneTrainer), cat_mask.png, cat.depth.png, cat-masklabel2.png
_ENDING = re.compile(rf"(.*[^/])[-_.]({_ROLES})([-_]?map)?[-_]?\d?", re.IGNORECASE)
_START = re.compile(r"((?:.*/)?)mask[-_](.+)", re.IGNORECASE)
# masks, train_masks, masks_held_out, conditioning_images, _controls, SegmentationClass
_FOLDER = re.compile(
    rf"((train|val|valid|test|image|loss|alpha|binary|seg)\d*[-_ ]|_)?({_ROLES}|annotation|label)s?"
    r"([-_ ]?(images?|imgs?|maps?|data|dir|class|object|held_out|train|val|test))?[-_]?\d*",
    re.IGNORECASE,
)
_IMAGE_FOLDER = re.compile(r"(jpeg)?images?|imgs?|photos|targets?|train|val|test", re.IGNORECASE)
_ALSO_CLASSES = re.compile(r"(^|/)(normal|control|pose|edge|alpha|label|scribble|lineart)s?$", re.I)
# For a first, quick look at many names: no other image can be a mask.
MAY_BE_MASK = re.compile(
    "mask|cond|control|depth|canny|edge|hed|normal|alpha|matte|trimap|seg|pose|lineart|scribble"
    "|annotation|label"
)


def owner_stem(stem: str) -> str | None:
    """For `cats/tom-masklabel`, `cats/tom`: the image that a mask of this name would go with."""
    if ending := _ENDING.fullmatch(stem):
        return ending[1]
    start = _START.fullmatch(stem)
    return start[1] + start[2] if start else None


def mask_folder(name: str) -> str | None:
    """The outermost folder in a file's path that is named as folders of masks are."""
    folders = posixpath.dirname(name).split("/")
    for depth, folder in enumerate(folders, 1):
        if _FOLDER.fullmatch(folder):
            return "/".join(folders[:depth])
    return None


def is_mask_column(column: str) -> bool:
    return bool(re.search(rf"(^|[\W_])({_ROLES})s?($|[\W_])", column, re.IGNORECASE))


def may_be_class(folder: str) -> bool:
    """Whether a folder of this name, such as `normal`, as often holds one class of samples."""
    return bool(_ALSO_CLASSES.search(folder))


def is_image_folder(folder: str) -> bool:
    """Whether it is `images`, `train2017` or the like, and not one class among many."""
    return bool(_IMAGE_FOLDER.match(folder))

"""Read a COCO file as labelling tools save it: with their own ids, paths and fractions."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, FiniteFloat, ValidationError

from icd_pipeline.errors import IcdError
from icd_pipeline.records import Box
from icd_pipeline.system.storage import redact
from icd_pipeline.system.text import decode_text


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class CocoImage(_Entry):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None
    # Ours, if the tool kept them.
    checksum: str | None = None
    source_key: str | None = None
    extra: Any = None

    def names(self) -> list[str]:
        """Roboflow gives the file a new name, and keeps the old one as `extra.name`."""
        original = self.extra.get("name") if isinstance(self.extra, Mapping) else None
        return [original, self.file_name] if isinstance(original, str) else [self.file_name]

    def never_opened(self) -> bool:
        """Label Studio gives a null size to a task that nobody has opened."""
        return "width" in self.model_fields_set and self.width is None


class _Category(_Entry):
    id: str
    name: str


class _Annotation(_Entry):
    image_id: str
    category_id: str
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    attributes: Any = None

    def box(self) -> Box:
        """The enclosing upright box: CVAT gives a rotated box upright, with its angle apart."""
        x, y, width, height = self.bbox
        degrees = self.attributes.get("rotation") if isinstance(self.attributes, Mapping) else 0
        angle = math.radians(degrees) if isinstance(degrees, int | float) else 0
        cos, sin = math.cos(angle), math.sin(angle)
        across, down = abs(width * cos) + abs(height * sin), abs(width * sin) + abs(height * cos)
        x, y = x + width / 2, y + height / 2
        return x - across / 2, y - down / 2, x + across / 2, y + down / 2


class _File(_Entry):
    images: list[CocoImage]
    annotations: list[_Annotation] = []  # FiftyOne leaves it out when no box is left
    categories: list[_Category] = []


class LabelledImage(NamedTuple):
    image: CocoImage
    boxes: list[tuple[str, Box]]  # each with its category's name


class LabelFile(NamedTuple):
    images: list[LabelledImage]
    categories: list[str]


def read_coco(path: Path) -> LabelFile:
    """Every image that the file lists, with its boxes as (x0, y0, x1, y1); it may have none."""
    where = redact(str(path))
    if not path.is_file():
        raise IcdError(f"--labels takes a COCO file, and {where} is no file")
    try:
        coco = _File.model_validate_json(decode_text(path.read_bytes()))
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        place = ".".join(map(str, fault["loc"])) or "the file"
        raise IcdError(f"{where} is not COCO JSON: {place}: {fault['msg']}") from None
    names = {category.id: category.name for category in coco.categories}
    reviewed = {image.id: LabelledImage(image, []) for image in coco.images}
    if len(reviewed) < len(coco.images) or len(names) < len(coco.categories):
        raise IcdError(f"{where} gives one id to two images, or to two categories")
    if not reviewed:
        raise IcdError(f"{where} lists no images")
    for annotation in coco.annotations:
        image_id, category_id = annotation.image_id, annotation.category_id
        if image_id not in reviewed or category_id not in names:
            raise IcdError(
                f"{where} has a box of image {image_id} and category {category_id}, "
                "and does not list them both"
            )
        reviewed[image_id].boxes.append((names[category_id], annotation.box()))
    return LabelFile(list(reviewed.values()), list(names.values()))

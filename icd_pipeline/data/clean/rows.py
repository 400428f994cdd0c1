"""What cleaning changes in one row of a table."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from icd_pipeline.data.clean import pictures
from icd_pipeline.data.clean.steps import new_size
from icd_pipeline.data.clean.verdicts import CROPPED, Verdict
from icd_pipeline.data.shards.counts import ShardCounter
from icd_pipeline.data.sources import rows
from icd_pipeline.data.sources.rows import TableRow


def _unknown(_: Any) -> None:
    return None


@dataclass
class RowCleaner:
    tally: ShardCounter
    # The verdict on the file that a cell names, and what the cell is to say in the copy.
    by_path: Callable[[str], tuple[Verdict, str] | None] = _unknown
    by_content: Callable[[bytes], Verdict | None] = _unknown
    mask_column: str | None = None  # to add, for images that the table holds itself
    changed: bool = field(default=False, init=False)

    def clean(self, row: TableRow, column: str) -> TableRow | None:
        """The same object if the row stays as it is, and None if it goes."""
        cell = row.get(column)
        is_list = isinstance(cell, list)
        results = [self._clean_image(value) for value in (row[column] if is_list else [cell])]
        kept = [result for result in results if not result[0] or result[0].kept]
        if results and not kept:
            self.changed = True
            return None
        values, masks = [result[1] for result in kept], [result[2] for result in kept]
        new = row | {column: values if is_list else values[0]}
        if self.mask_column:
            new[self.mask_column] = masks if is_list else masks[0]
        if len(results) == 1 and (verdict := results[0][0]):
            new |= new_size(row, verdict)
            for name, other in row.items() if verdict.outcome == CROPPED else ():
                if name != column and (picture := rows.image_bytes(other)):
                    new[name] = _holding(other, pictures.crop_alike(picture, verdict))
        if new == row:
            return row
        self.changed = True
        return new

    def _clean_image(self, value: Any) -> tuple[Verdict | None, Any, Any]:
        """The verdict on a cell's image, the cell's new value, and its mask in the same form."""
        image = rows.image_bytes(value)
        if image is None:
            path = rows.image_path(value)
            verdict, new_path = (self.by_path(path) if path else None) or (None, path)
            if new_path != path:
                value = value | {"path": new_path} if isinstance(value, dict) else new_path
            return verdict, value, None
        verdict, mask = self.by_content(image), None
        if verdict:
            verdict.count_in(self.tally)
            if verdict.outcome == CROPPED:
                value = _holding(value, pictures.crop(image, verdict))
            if verdict.kept and self.mask_column:
                mask = _holding(value, pictures.loss_mask(image, verdict), is_mask=True)
        return verdict, value, mask


def _holding(cell: Any, image: bytes, is_mask: bool = False) -> Any:
    """A cell of the same form with another image in it."""
    if isinstance(cell, dict):
        others = dict.fromkeys(cell) if is_mask else cell
        return others | {"bytes": _holding(cell["bytes"], image, is_mask)}
    if isinstance(cell, bytes):
        return image
    prefix = cell[: cell.index(",") + 1] if cell.startswith("data:") else ""
    if prefix and is_mask:
        prefix = "data:image/png;base64,"
    return prefix + base64.b64encode(image).decode()

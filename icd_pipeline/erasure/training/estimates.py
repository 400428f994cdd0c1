"""Time and disk, as a run announces them."""

import math
import shutil
from pathlib import Path

from tqdm import tqdm

from icd_pipeline.errors import IcdError


def clock(seconds: float) -> str:
    return tqdm.format_interval(math.ceil(seconds))


def disk_size(count: int) -> str:
    return tqdm.format_sizeof(count, "B")


def require_room(folder: Path, needed: int, what: str, advice: str) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise IcdError(
            f"{what} would take {disk_size(needed)}, and {folder} has {disk_size(free)}; {advice}"
        )

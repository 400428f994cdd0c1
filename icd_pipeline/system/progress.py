"""Progress bars, on standard error."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(unit: str, total: int | None = None, **options: Any) -> tqdm:
    # A log of a run that lasts days should not get ten lines a second.
    interval = 0.1 if sys.stderr.isatty() else 10
    return tqdm(total=total, unit=f" {unit}", mininterval=interval, smoothing=0.05, **options)

"""Find the class that a recipe names: built in, by entry point, or by import path."""

import pkgutil
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import TypeVar

from icd_pipeline.core.settings import unknown

T = TypeVar("T")


def find_class(name: str, built_in: Mapping[str, str], base: type[T]) -> type[T]:
    """Subclasses of `Detector` register under the entry-point group `icd_pipeline.detectors`."""
    what = base.__name__.lower()
    path = built_in.get(name, name)
    if ":" not in path:
        installed = {
            point.name: point.value for point in entry_points(group=f"icd_pipeline.{what}s")
        }
        if name not in installed:
            raise ValueError(unknown(what, name, [*built_in, *installed]))
        path = installed[name]
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot import the {what} {path!r}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"{path!r} is not a subclass of icd_pipeline.{base.__name__}")
    return found

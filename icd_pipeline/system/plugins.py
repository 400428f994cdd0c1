"""Find the class that a recipe names: built in, by entry point, or by import path."""

import pkgutil
from collections.abc import Mapping
from importlib.metadata import entry_points
from inspect import getmembers, isclass, ismodule
from typing import TypeVar

from icd_pipeline.core.settings import unknown

T = TypeVar("T")


def find_class(name: str, built_in: Mapping[str, str], base: type[T]) -> type[T]:
    """The subclass of `base` at a `module:Class` path; `module:` means the one defined there.

    Any other name is a key of `built_in`, or an entry point in a group like icd_pipeline.detectors.
    """
    what = base.__name__.lower()
    path = built_in.get(name, name)
    if ":" not in path:
        points = entry_points(group=f"icd_pipeline.{what}s")
        installed = {point.name: point.value for point in points}
        if name not in installed:
            raise ValueError(unknown(what, name, [*built_in, *installed]))
        path = installed[name]
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot import the {what} {path!r}: {error}") from error
    candidates = [found]
    if ismodule(found):
        candidates = [c for _, c in getmembers(found, isclass) if c.__module__ == found.__name__]
    subclasses = [c for c in candidates if isclass(c) and issubclass(c, base)]
    if len(subclasses) != 1:
        raise ValueError(f"{path!r} is not a subclass of icd_pipeline.{base.__name__}")
    return subclasses[0]

"""Find the class that a recipe names: in a file of a package, by entry point, or by import path."""

import pkgutil
from collections.abc import Mapping
from importlib import import_module
from importlib.metadata import entry_points
from inspect import getmembers, isclass, ismodule
from types import ModuleType
from typing import TypeVar

from icd_pipeline.core.settings import unknown

T = TypeVar("T")


def plugin_files(package: str) -> dict[str, str]:
    """`find_class`'s `built_in` for a package that has one class in each file. It imports none."""
    files = pkgutil.iter_modules(import_module(package).__path__)
    names = [file.name for file in files if not file.ispkg and file.name not in ("base", "batch")]
    return {name: f"{package}.{name}:" for name in names}


def all_classes(package: str, base: type[T]) -> list[type[T]]:
    """Every subclass of `base` that a file of the package defines."""
    modules = map(pkgutil.resolve_name, plugin_files(package).values())
    return [subclass for module in modules for subclass in _defined_in(module, base)]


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
    classes = _defined_in(found, base) if ismodule(found) else [found]
    if len(classes) != 1 or not (isclass(classes[0]) and issubclass(classes[0], base)):
        raise ValueError(f"{path!r} is not a subclass of {base.__name__}, or a file with just one")
    return classes[0]


def _defined_in(module: ModuleType, base: type[T]) -> list[type[T]]:
    classes = [member for _, member in getmembers(module, isclass) if issubclass(member, base)]
    return [member for member in classes if member.__module__ == module.__name__]

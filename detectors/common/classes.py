"""A recipe's map from a model's found classes to concepts."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import Field

from icd_pipeline.core.settings import Concept, unknown
from icd_pipeline.errors import IcdError

ClassMap = dict[Annotated[str, Field(coerce_numbers_to_str=True)], Concept]


def class_indices(classes: Mapping[str, str], names: Sequence[str]) -> dict[str, list[int]]:
    """For each concept, the model's classes that stand for it.

    A class is given by its name, by one of its comma-separated synonyms, or by its number.
    """
    synonyms = [[name.lower(), *name.lower().split(", ")] for name in names]
    indices: dict[str, set[int]] = {}
    for given, concept in classes.items():
        matches = [index for index, words in enumerate(synonyms) if given.lower() in words]
        if not matches and given.isdecimal() and int(given) < len(names):
            matches = [int(given)]
        if not matches:
            known = [name.lower() for name in names]
            raise IcdError("in the detector's `classes`: " + unknown("class", given, known)[:400])
        indices.setdefault(concept, set()).update(matches)
    return {concept: sorted(found) for concept, found in indices.items()}

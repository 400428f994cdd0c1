"""The concepts' names and order, and what `--concept` chooses among them."""

from collections.abc import Iterable, Sequence

from icd_pipeline.core.settings import listed, unknown
from icd_pipeline.errors import IcdError

PROMPT_NAMES = {"qr": "QR code", "watermark": "watermark", "text": "text", "unsafe": "unsafe"}


def concept_order(concept: str) -> tuple[int, str]:
    """Sort key: the built-in concepts as listed above, then the others by name."""
    built_in = list(PROMPT_NAMES)
    return (built_in.index(concept) if concept in built_in else len(built_in), concept)


def choose_concepts(
    asked: str | Sequence[str] | None,
    known: Iterable[str],
    holder: str,
    only_if_alone: bool = False,
) -> list[str]:
    """The concepts that were `asked` for, or else all that are `known`, in prompt order.

    `holder` says in an error who knows them, such as "the dataset". With `only_if_alone`, the user
    must choose among several, so that nothing is erased by accident.
    """
    known = sorted(set(known), key=concept_order)
    chosen = listed(asked)
    for concept in chosen:
        if concept not in known:
            raise IcdError(f"not in {holder}: {unknown('concept', concept, known)}")
    if only_if_alone and not chosen and len(known) != 1:
        raise IcdError(f"{holder} has {', '.join(known) or 'no concept'}; choose with --concept")
    return sorted(set(chosen or known), key=concept_order)

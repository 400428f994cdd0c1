"""Which of a dataset's concepts a command is about."""

from collections.abc import Collection, Sequence

from icd_pipeline.core.concepts import concept_order
from icd_pipeline.core.settings import unknown
from icd_pipeline.data.shards.manifest import Manifest
from icd_pipeline.errors import IcdError


def chosen_concepts(
    manifest: Manifest, asked: Sequence[str] | None, but: Collection[str] = ()
) -> list[str]:
    """Those asked for; or the only one that any sample holds."""
    counts = manifest.counts.concepts
    for concept in (chosen := [asked] if isinstance(asked, str) else asked or []):
        if concept not in counts:
            raise IcdError(f"not in the dataset: {unknown('concept', concept, list(counts))}")
        if concept in but:
            raise IcdError(f"{concept} cannot be both kept and dropped")
    held = [name for name, one in counts.items() if one.samples and name not in but]
    if not chosen and len(held) != 1:
        raise IcdError(f"the dataset has {', '.join(held) or 'no concept'}; choose with --concept")
    return sorted(set(chosen or held), key=concept_order)

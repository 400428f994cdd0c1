"""Whether an annotation still says what its source does."""

from icd_pipeline.data.jobs.plan import plan
from icd_pipeline.data.shards.dataset import Dataset, read_sidecar
from icd_pipeline.data.sources.pieces import Piece
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import load_recipe
from icd_pipeline.records import SUCCESS
from icd_pipeline.system.storage import as_path, redact


def require_current(dataset: Dataset) -> None:
    """Refuse an annotation whose captions were edited since, or whose SOURCE leads elsewhere.

    Only the files that were written since are read. Images are checked as they are fetched.
    """
    manifest = dataset.manifest
    if manifest.kind != "annotate" or not manifest.source.location:
        return
    source = dataset.open_source()
    advice = f"bring it up to date with `icd annotate {manifest.source.location} {dataset.path}`"
    if source.is_stream:
        return
    if redact(str(source.root)) != redact(str(as_path(manifest.source.root))):
        raise IcdError(redact(f"the annotation's source now leads to {source.root}; {advice}"))
    versions = {file.name: file.version for file in source.files}
    recipe = load_recipe(None, (), dataset.recipe_base)
    for piece in plan(source, recipe, "annotate", dataset):
        shard = piece.payload if isinstance(piece, Piece) else None
        if not (isinstance(piece, Piece) and shard):
            continue
        if shard.version and shard.version in (piece.version, versions[piece.file]):
            continue
        captions: dict[tuple[str, str], set[str]] = {}
        for sample in piece.samples(source.root, source.settings):
            captions.setdefault((sample.source, sample.source_key), set()).add(sample.caption)
        for name in shard.sidecars().values():
            for row in read_sidecar(dataset.path, name).to_pylist():
                now = captions.get((row["source"], row["source_key"]), {row["caption"]})
                if row["status"] == SUCCESS and row["caption"] not in now:
                    fault = f"the caption of {row['source_key']} has changed since it was annotated"
                    raise IcdError(redact(f"{fault}; {advice}"))

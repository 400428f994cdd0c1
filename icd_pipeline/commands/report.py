from typing import Annotated

from typer import Option

from icd_pipeline.commands import options
from icd_pipeline.commands.options import Location, Names, repeatable
from icd_pipeline.core.settings import listed
from icd_pipeline.data.report.summary import ReportSummary
from icd_pipeline.data.report.write import write_report
from icd_pipeline.data.shards.dataset import Dataset


def report(
    dataset: options.DatasetPath,
    out: Annotated[Location | None, Option(help="a file (default: DATASET/report.html)")] = None,
    *,
    images: Annotated[int, Option(help="samples in the gallery; 0 for none")] = 240,
    seed: Annotated[int | None, Option(help="picks the gallery (default: the dataset's)")] = None,
    words: Annotated[
        Names, repeatable("--word", "CONCEPT=WORD", "a further word by which captions mention it")
    ] = (),
) -> ReportSummary:
    """Write one self-contained page about the dataset.

    `words` such as "text=sign" add to those that count as a caption's mention of a concept.
    Returns the page's path and its main counts.

    Example: icd report labels/ --images 100 --word text=sign
    """
    return write_report(Dataset(dataset), out, images, seed, listed(words))

from typing import Annotated

from typer import Option

from icd_pipeline.commands import options
from icd_pipeline.commands.options import Location, Names, argument, concept_flag
from icd_pipeline.core.settings import listed
from icd_pipeline.data.review.run import run_review
from icd_pipeline.data.review.summary import ReviewSummary
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.system.output import local_folder


def review(
    dataset: options.DatasetPath,
    out: Annotated[Location, argument("OUT", "the corrected dataset's folder, on this machine")],
    *,
    concepts: Annotated[Names, concept_flag("begin with, which may be a new one")] = None,
    port: Annotated[int, Option(help="on 127.0.0.1; 0 takes a free one")] = 0,
    browser: Annotated[bool, Option(help="open the page, or only print its address")] = True,
) -> ReviewSummary:
    """Correct a dataset's labels in the browser. Each change is saved at once, and the same
    command goes on where the last one stopped.

    It returns when the user presses Finish or Ctrl-C, with the corrected dataset's counts.

    Example: icd review labels/ reviewed/
    """
    folder = local_folder(out).resolve()
    return run_review(Dataset(dataset), folder, listed(concepts), port, browser)

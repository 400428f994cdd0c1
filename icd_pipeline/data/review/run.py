"""A review from its start to its summary."""

import html
import logging
import signal
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from icd_pipeline.core.concepts import concept_order
from icd_pipeline.core.settings import Concept
from icd_pipeline.data.review.output import known_concepts, open_output
from icd_pipeline.data.review.server import serving
from icd_pipeline.data.review.sitting import Sitting
from icd_pipeline.data.review.summary import ReviewSummary
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.errors import IcdError
from icd_pipeline.records import TEST

log = logging.getLogger(__name__)


def run_review(
    dataset: Dataset, out: Path, added: list[str], port: int, browser: bool
) -> ReviewSummary:
    """Serve the page until the user finishes; the arguments are those of `icd.review`."""
    if not 0 <= port <= 65535:
        raise IcdError(f"--port takes 0 to 65535, not {port}")
    for concept in added:
        try:
            TypeAdapter(Concept).validate_python(concept)
        except ValidationError:
            raise IcdError(
                f"{concept!r} is no concept's name: use letters, digits, - and _"
            ) from None
    splits = [dataset, Dataset(dataset.path, TEST)]
    known = known_concepts(dataset)
    if not (known or added):
        raise IcdError("the dataset has no concept; name one to draw with --concept")
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a page of images always queues
    with open_output(dataset, out, added) as output:
        concepts = sorted({*known, *output.added}, key=concept_order)
        sitting = Sitting(splits, output, concepts, chosen=added[0] if added else "")
        with ExitStack() as stack:
            stack.enter_context(_ending_on_signals(sitting.finished))
            address = stack.enter_context(serving(sitting, port))
            reader = threading.Thread(target=sitting.index.read, daemon=True)
            reader.start()
            stack.callback(reader.join)
            stack.callback(sitting.index.stop)
            # A warning, so that it also shows in a program that has set up no logging.
            log.warning(
                "Review at %s\nEach change is saved at once. End with Finish or Ctrl-C.", address
            )
            if browser:
                stack.enter_context(_opened_in_browser(address))
            with suppress(KeyboardInterrupt):
                sitting.finished.wait()
        log.info("Writing the corrected dataset.")
        return ReviewSummary.model_validate(dict(output.finish()))


@contextmanager
def _ending_on_signals(finished: threading.Event) -> Iterator[None]:
    """A polite kill, or closing the terminal, ends the review as Ctrl-C does."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:  # so `nohup` still holds
                    restore.callback(signal.signal, number, signal.SIG_DFL)
                    signal.signal(number, lambda *_: finished.set())
        yield


@contextmanager
def _opened_in_browser(address: str) -> Iterator[None]:
    """By way of a private file, since every user of a machine can read a browser's arguments."""
    with tempfile.NamedTemporaryFile("w", prefix="icd-review-", suffix=".html") as file:
        file.write(f'<meta http-equiv="refresh" content="0; url={html.escape(address)}">')
        file.flush()
        threading.Thread(
            target=webbrowser.open, args=[Path(file.name).as_uri()], daemon=True
        ).start()
        yield

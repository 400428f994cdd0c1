"""After a worker has died on a shard, find out whether one of its samples was the cause."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from icd_pipeline.core import images
from icd_pipeline.data.executors.child import Child, Died
from icd_pipeline.data.jobs.stages import Stages
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Finished, Sample

_TRIES = 2
_MAX_FAILED_STARTS = 5


def process_in_quarantine(
    stages: Stages, batches: Iterable[Sequence[Sample]]
) -> Generator[list[Finished]]:
    """Run the stages in a process of their own, so that the shard's writer outlives a crash."""
    with closing(Child(stages)) as child:
        yield from map(_Quarantine(stages, child).process, batches)


class _Quarantine:
    def __init__(self, stages: Stages, child: Child) -> None:
        self._stages, self._child = stages, child
        self._warm = False

    def process(self, samples: Sequence[Sample]) -> list[Finished]:
        # A second try of the whole batch keeps a chance death from changing any result.
        for _ in range(_TRIES):
            self._warm_up()
            if (finished := self._attempt(samples)) is not None:
                return finished
        if len(samples) > 1:
            return [result for sample in samples for result in self.process([sample])]
        detail = "it crashed a worker, and did so again when it was tried alone"
        skipped = replace(samples[0], image=b"", status="crashed_worker", error_message=detail)
        return self._stages.process([skipped])

    def _attempt(self, samples: Sequence[Sample]) -> list[Finished] | None:
        try:
            return self._child.call("process", samples).result()
        except Died:
            self._child.restart()
            self._warm = False
            return None

    def _warm_up(self) -> None:
        """Load the models on a harmless image, so that no sample is blamed for dying there."""
        grey = Sample("", "", image=images.encode_jpeg(np.full((64, 64, 3), 128, np.uint8), 90))
        for _ in range(_MAX_FAILED_STARTS):
            self._warm = self._warm or self._attempt([grey]) is not None
            if self._warm:
                return
        raise IcdError(
            "workers die before they reach any sample. A detector may be broken, or memory may "
            "be short: try fewer --workers."
        )

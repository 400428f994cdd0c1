"""This process's place among those that `accelerate launch` or `torchrun` started."""

import atexit
import logging
from collections.abc import Callable, Generator, Iterable
from datetime import timedelta
from functools import partial

import torch
from accelerate import PartialState
from torch import Tensor

from icd_pipeline.system.devices import best_device
from icd_pipeline.system.threads import Item, Result, prefetch

# The others wait while one process caches a slow shard or writes a large checkpoint.
PATIENCE = timedelta(hours=2)


class Cluster:
    def __init__(self) -> None:
        # Unless it is told that there is no GPU, accelerate lets every process train alone.
        self._state = PartialState(cpu=best_device().type == "cpu", timeout=PATIENCE)
        # With its index, which accelerate leaves out for a single GPU and torch.cuda asks for.
        self.device = torch.empty(0, device=self._state.device).device
        self.rank: int = self._state.process_index
        self.size: int = self._state.num_processes
        atexit.unregister(_leave_group)  # of an earlier run in this process
        if not self.leads:
            logging.getLogger("icd_pipeline").setLevel(logging.ERROR)

    @property
    def leads(self) -> bool:
        """The first process alone writes to OUT and to the terminal."""
        return self.rank == 0

    def prefetch(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Generator[Result, None, None]:
        """`map` in threads that feed this process's device."""
        if self.device.type != "cuda":  # on a CPU the model wants the cores
            return prefetch(function, items)
        # Pinning memory in a new thread would otherwise open a context on the first GPU.
        return prefetch(function, items, 4, initializer=partial(torch.cuda.set_device, self.device))

    def wait(self) -> None:
        self._state.wait_for_everyone()

    def finish(self) -> None:
        """Wait for the others, and part from them in good order when the program ends.

        A process that fails must simply exit, so that the launcher ends the rest. Under NCCL,
        leaving the group would wait for them while they wait for its gradients.
        """
        self.wait()
        if self.size > 1:
            atexit.register(_leave_group)

    def total(self, values: Tensor) -> Tensor:
        """The sum over all processes, in place."""
        if self.size > 1:
            torch.distributed.all_reduce(values)
        return values

    def rank_slice(self, batch: int) -> slice:
        """This process's part of a step's samples."""
        share = batch // self.size
        return slice(self.rank * share, (self.rank + 1) * share)


def _leave_group() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()

"""Frozen text encoders give a prompt the same states every time, so they are kept."""

import torch
from torch import Tensor

from icd_pipeline.erasure.models.family import Family, Text

HOST_BYTES = 4 * 2**30  # a thousand of Flux's prompts


class PromptCache:
    """Keeps the first prompts that fit: an epoch shows each once, so no other choice hits more."""

    def __init__(self, family: Family, device: torch.device) -> None:
        self._family, self._device, self._room = family, device, HOST_BYTES
        self._kept: dict[bytes, Text] = {}
        self._current: dict[bytes, Text] = {}

    @torch.no_grad()
    def prepare(self, ids: Tensor) -> None:
        """Encode a step's new prompts together, so that offloaded encoders are fetched once."""
        rows = dict(zip(_keys(ids), ids, strict=True))
        known = self._kept | self._current
        self._current = {key: known[key] for key in rows if key in known}
        missing = [key for key in rows if key not in known]
        # Singly on a CPU, where a resumed run has the same bits, whatever it finds in here.
        at_once = 1 if self._device.type == "cpu" else len(rows)
        for start in range(0, len(missing), at_once):
            keys = missing[start : start + at_once]
            batch = torch.stack([rows[key] for key in keys]).to(self._device)
            text = self._family.encode_ids(batch, unconditional=True)
            for number, key in enumerate(keys):
                states = {name: text[name][number].to("cpu", copy=True) for name in text}
                self._current[key] = states
                self._room -= sum(tensor.nbytes for tensor in states.values())
                if self._room >= 0:
                    self._kept[key] = states

    def encode(self, ids: Tensor) -> Text:
        """`Family.encode_ids`, for training."""
        ids = ids.cpu()
        keys = _keys(ids)
        if not self._current.keys() >= set(keys):
            self.prepare(ids)
        texts = [self._current[key] for key in keys]
        return {
            name: torch.stack([text[name] for text in texts]).to(self._device) for name in texts[0]
        }


def _keys(ids: Tensor) -> list[bytes]:
    return [row.tobytes() for row in ids.numpy()]

"""Location tokens, and training a few rows of an embedding table while the rest stay exact."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from icd_pipeline.core.captions import location_token
from icd_pipeline.core.geometry import Grid, ceil_div
from icd_pipeline.erasure.models.family import Family
from icd_pipeline.errors import IcdError


def location_tokens(grid: Grid) -> list[str]:
    return [location_token(cell) for cell in range(grid.cells)]


@torch.no_grad()
def add_location_tokens(family: Family, grid: Grid, scale: float | Literal["word"] = 1) -> None:
    """They start as `sine_cosine` times `scale`, or no longer than each encoder's usual word.

    Tokens that the model has from an earlier erasure keep what they learned.
    """
    tokens = location_tokens(grid)
    for tokenizer, encoder in zip(family.tokenizers, family.encoders, strict=True):
        known = tokenizer.get_added_vocab()
        new = [cell for cell, token in enumerate(tokens) if token not in known]
        if 0 < len(new) < len(tokens) or location_token(grid.cells) in known:
            raise IcdError("the model has location tokens for another grid; set captions.grid")
        tokenizer.add_tokens([tokens[cell] for cell in new])
        ids = tokenizer.convert_tokens_to_ids([tokens[cell] for cell in new])
        if max(ids, default=0) >= encoder.get_input_embeddings().num_embeddings:
            with torch.random.fork_rng(devices=[]):
                encoder.resize_token_embeddings(max(ids) + 1, mean_resizing=False)
        table = encoder.get_input_embeddings().weight.requires_grad_(False)
        code = sine_cosine(grid, table.shape[1])
        factor = _word_scale(table[: tokenizer.vocab_size], code) if scale == "word" else scale
        table[ids] = (factor * code[new]).to(table)
        # With the id 2, which old checkpoints give, CLIP pools at the prompt's highest token id,
        # and a location token would take over SDXL's pooled embedding.
        for holder in (encoder.config, *encoder.modules()):
            if hasattr(holder, "eos_token_id"):
                holder.eos_token_id = tokenizer.eos_token_id


def _word_scale(words: Tensor, code: Tensor) -> float:
    word_length = words.norm(dim=1).float().median()
    return min(1, float(word_length / code.norm(dim=1).mean()))


def sine_cosine(grid: Grid, width: int) -> Tensor:
    """Cells × width: waves of each cell's row and column, so that neighbours start alike."""
    waves = ceil_div(width, 4)
    frequencies = 10_000 ** -(torch.arange(waves) / waves)
    cells = torch.arange(grid.cells)[:, None]
    down, across = cells // grid.columns * frequencies, cells % grid.columns * frequencies
    stacked = torch.stack([down.sin(), down.cos(), across.sin(), across.cos()], 2)
    return stacked.flatten(1)[:, :width]


class TrainedRows(nn.Module):
    """An embedding table of which only the rows `ids` learn.

    They are a parameter of their own. On the whole table, AdamW would decay the frozen rows,
    and spend more time on 49,000 of them than on a small UNet.
    """

    ids: Tensor
    slots: Tensor

    def __init__(self, table: nn.Embedding, ids: Sequence[int]) -> None:
        super().__init__()
        self.table = table.requires_grad_(False)
        self.register_buffer("ids", torch.tensor(ids), persistent=False)
        self.register_buffer("slots", torch.full((table.num_embeddings,), -1), persistent=False)
        self.slots[self.ids] = torch.arange(len(ids))
        self.rows = nn.Parameter(table.weight[self.ids].float())

    def forward(self, ids: Tensor) -> Tensor:
        slots = self.slots[ids]
        trained = nn.functional.embedding(slots.clamp(min=0), self.rows)
        frozen = self.table(ids)
        return torch.where(slots[..., None] >= 0, trained.to(frozen.dtype), frozen)

    @torch.no_grad()
    def merged(self) -> nn.Embedding:
        self.table.weight[self.ids] = self.rows.to(self.table.weight)
        return self.table

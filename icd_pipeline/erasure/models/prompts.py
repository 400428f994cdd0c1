"""Prompts that fit a model's tokenizers, which would otherwise cut off the location tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from icd_pipeline.core.captions import CaptionSettings, prompt
from icd_pipeline.core.clip_vocabulary import LONGEST_TOKEN
from icd_pipeline.erasure.models.family import Family
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Cells


class Fitted(NamedTuple):
    text: str
    shortened: bool = False  # the caption lost its end
    dropped_cells: int = 0


class Naming(CaptionSettings):
    """Names exactly as given, so that a prompt can have locations and no name."""

    exact: dict[str, str]

    def name(self, concept: str) -> str:
        return self.exact[concept]


class Prompter:
    """Make it after adding tokens. It has its own copy of the tokenizers, for use in threads."""

    def __init__(self, family: Family) -> None:
        self.length = min(
            min(tokenizer.model_max_length, encoder.config.max_position_embeddings)
            for tokenizer, encoder in zip(family.tokenizers, family.encoders, strict=True)
        )
        self.room = self.length - 2  # the start and end tokens
        self._framing = [
            (one.bos_token_id, one.eos_token_id, one.pad_token_id) for one in family.tokenizers
        ]
        self._tokenizers = [
            Tokenizer.from_str(one.backend_tokenizer.to_str()) for one in family.tokenizers
        ]
        for tokenizer in self._tokenizers:
            tokenizer.no_padding()
            tokenizer.no_truncation()

    def tokens(self, text: str) -> list[list[int]]:
        """The text's ids from each tokenizer, without start, end or padding."""
        return [one.encode(text, add_special_tokens=False).ids for one in self._tokenizers]

    def count(self, text: str) -> int:
        return max(map(len, self.tokens(text)))

    def ids(self, texts: Sequence[str]) -> NDArray[np.int64]:
        """Texts × tokenizers × length, cut and padded as a stock pipeline does it."""
        ids = np.empty((len(texts), len(self._tokenizers), self.length), np.int64)
        for own, text in zip(ids, texts, strict=True):
            for line, words, (start, end, pad) in zip(
                own, self.tokens(text), self._framing, strict=True
            ):
                framed = [start, *words[: self.room], end]
                line[: len(framed)], line[len(framed) :] = framed, pad
        return ids

    def fit(self, caption: str, cells: Sequence[Cells], naming: Naming, floor: int) -> Fitted:
        """The prompt, within the limit. Each concept lists its cells best covered first.

        The caption gives way first, down to `floor` tokens; then the last cells of whichever
        concept has the most. A concept keeps its name and one cell even if the floor must go.
        """
        kept = [Cells(concept=one["concept"], indices=list(one["indices"])) for one in cells]
        short = caption[: self.room * LONGEST_TOKEN]
        dropped = 0
        while (excess := self.count(text := _ascending(short, kept, naming)) - self.room) > 0:
            words = self.count(short)
            if words > floor:
                short = self._cut(short, max(floor, words - excess))
            elif spare := sum(max(len(one["indices"]) - 1, 0) for one in kept):
                for _ in range(min(excess, spare)):
                    max(kept, key=lambda one: len(one["indices"]))["indices"].pop()
                    dropped += 1
            elif short:
                short = self._cut(short, max(0, words - excess))
            else:
                raise IcdError(f"{text!r} alone is over the model's {self.room} tokens")
        return Fitted(text, short != caption, dropped)

    def _cut(self, text: str, tokens: int) -> str:
        """The start of the text, of at most so many tokens; always shorter than the text."""
        end = len(text) - 1
        for tokenizer in self._tokenizers:
            offsets = tokenizer.encode(text, add_special_tokens=False).offsets
            if len(offsets) > tokens:
                end = min(end, offsets[tokens][0])
        return text[:end].rstrip()


def _ascending(caption: str, cells: Sequence[Cells], naming: Naming) -> str:
    ordered = [Cells(concept=one["concept"], indices=sorted(one["indices"])) for one in cells]
    said = [one for one in ordered if one["indices"] or naming.name(one["concept"])]
    return prompt(caption, said, naming)

"""Prompts that fit a model's tokenizers, which would otherwise cut off the location tokens."""

from collections.abc import Sequence
from typing import Any, NamedTuple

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


class PromptFitter:
    """Fits prompts into `length` tokens. It copies the tokenizers, so add any new tokens first."""

    def __init__(self, tokenizers: Sequence[Any], length: int) -> None:
        self.length, self.room = length, length - 2  # without the start and end tokens
        self._tokenizers = self._limiting = list(map(_plain_copy, tokenizers))

    def tokens(self, text: str) -> list[list[int]]:
        """The text's ids from each tokenizer, without start, end or padding."""
        return [each.encode(text, add_special_tokens=False).ids for each in self._tokenizers]

    def count(self, text: str) -> int:
        """The text's length in tokens, to be compared with `room`."""
        return max(len(each.encode(text, add_special_tokens=False)) for each in self._limiting)

    def fit(self, caption: str, cells: Sequence[Cells], naming: Naming, floor: int) -> Fitted:
        """The prompt, within the limit. Each concept lists its cells best covered first.

        The caption gives way first, down to `floor` tokens; then the last cells of whichever
        concept has the most. A concept keeps its name and one cell even if the floor must go.
        """
        kept = [Cells(concept=entry["concept"], indices=list(entry["indices"])) for entry in cells]
        short = caption[: self.room * LONGEST_TOKEN]
        dropped = 0
        while (excess := self.count(text := full_prompt(short, kept, naming)) - self.room) > 0:
            words = self.count(short)
            if words > floor:
                short = self._cut(short, max(floor, words - excess))
            elif spare := sum(max(len(entry["indices"]) - 1, 0) for entry in kept):
                for _ in range(min(excess, spare)):
                    max(kept, key=lambda entry: len(entry["indices"]))["indices"].pop()
                    dropped += 1
            elif short:
                short = self._cut(short, max(0, words - excess))
            else:
                raise IcdError(f"{text!r} alone is over the model's {self.room} tokens")
        return Fitted(text, short != caption, dropped)

    def _cut(self, text: str, tokens: int) -> str:
        """The start of the text, of at most so many tokens; always shorter than the text."""
        end = len(text) - 1
        for tokenizer in self._limiting:
            offsets = tokenizer.encode(text, add_special_tokens=False).offsets
            if len(offsets) > tokens:
                end = min(end, offsets[tokens][0])
        return text[:end].rstrip()


class Prompter(PromptFitter):
    """Fits and tokenizes prompts for a model's text encoders.

    A prompt fits the longest of them. As in a stock pipeline, the others see its start.
    """

    def __init__(self, family: Family) -> None:
        lengths, self._template = family.prompt_lengths, family.prompt_template
        super().__init__(family.tokenizers, max(lengths))
        pairs = zip(self._tokenizers, lengths, strict=True)
        self._limiting = [tokenizer for tokenizer, length in pairs if length == self.length]
        self.room = self.length - len(self._limiting[0].encode(self._template.format("")))
        self._framing = list(map(_plain_copy, family.tokenizers))
        for framing, tokenizer, length in zip(
            self._framing, family.tokenizers, lengths, strict=True
        ):
            framing.enable_truncation(length)
            framing.enable_padding(pad_id=tokenizer.pad_token_id, length=self.length)

    def ids(self, texts: Sequence[str]) -> NDArray[np.int64]:
        """Texts × tokenizers × length, cut as a stock pipeline does it, and padded alike."""
        framed = map(self._template.format, texts)
        ids = [[tokenizer.encode(text).ids for tokenizer in self._framing] for text in framed]
        return np.array(ids, np.int64).reshape(len(texts), len(self._framing), self.length)


def _plain_copy(tokenizer: Any) -> Tokenizer:
    """One that neither cuts nor pads, and is safe to use in threads."""
    copy = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    copy.no_padding()
    copy.no_truncation()
    return copy


def full_prompt(caption: str, cells: Sequence[Cells], naming: Naming) -> str:
    """The prompt at any length, with each concept's cells in ascending order."""
    ordered = [Cells(concept=entry["concept"], indices=sorted(entry["indices"])) for entry in cells]
    said = [entry for entry in ordered if entry["indices"] or naming.name(entry["concept"])]
    return prompt(caption, said, naming)

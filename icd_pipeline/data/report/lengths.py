"""Which prompts the trainer will shorten, without tokenising a million captions.

CLIP's tokens never span a space, so a text's length is the sum of its words'. Words that were
seen before are looked up, and the others bounded by their bytes; only the words of a text that
these bounds leave open go to the tokenizer.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from icd_pipeline.core.captions import escape_location_tokens
from icd_pipeline.core.clip_vocabulary import CLIP_LENGTH, LONGEST_TOKEN, bare_clip_tokenizer

ROOM = CLIP_LENGTH - 2  # the start and end tokens
REMEMBERED_WORDS = 300_000
_KNOWN = pa.schema({"word": pa.string(), "tokens": pa.int64()})

Counts = NDArray[np.int64]


class Lengths:
    """The trainer's rule for fitting a prompt to the tokenizer, for many prompts at once."""

    def __init__(self, names: Sequence[str], caption_floor: int) -> None:
        self._floor = caption_floor
        self._tokenizer = bare_clip_tokenizer()
        self._name_tokens = self._count(names)[:, None]
        self._known = _KNOWN.empty_table()

    def cuts(
        self, captions: pa.StringArray, cell_counts: Counts
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which prompts are shortened, and which of those lose cells.

        `cell_counts` is concepts × rows. Both answers have a line for each concept, as if it were
        erased alone, and a last one for the prompt that names them all.
        """
        suffixes = np.where(cell_counts > 0, cell_counts + self._name_tokens, 0)
        suffixes = np.vstack([suffixes, suffixes.sum(axis=0)])
        letters = pc.utf8_length(captions).to_numpy()
        # The comma goes through the tokenizer with the caption: after a full stop it is free.
        comma = pc.if_else((letters > 0) & (suffixes[-1] > 0), ",", "")
        starts = pc.utf8_slice_codeunits(captions, 0, ROOM * LONGEST_TOKEN)
        over = self._exceed(pc.binary_join_element_wise(starts, comma, ""), ROOM - suffixes)
        # The caption gives way first, down to its floor; then cells go. A real cut can land a
        # few tokens off the floor, so a prompt that near the limit may go either way.
        lose_cells = over & (suffixes > 0) & (suffixes + self._floor + 1 > ROOM)
        over |= letters > ROOM * LONGEST_TOKEN
        over[:-1] &= cell_counts > 0
        return over, lose_cells

    def _exceed(self, texts: pa.StringArray, limits: Counts) -> NDArray[np.bool_]:
        """Whether each text has more tokens than each of its limits, which are lines × texts."""
        long = _max_tokens(texts) > limits.min(axis=0)
        split = pc.ascii_split_whitespace(texts.filter(long))
        text_of = pc.list_parent_indices(split).to_numpy()
        encoded = split.flatten().dictionary_encode()
        word_of, words = encoded.indices.to_numpy(), encoded.dictionary
        places = pc.index_in(words, self._known["word"])
        tokens = self._known["tokens"].take(places).fill_null(-1).to_numpy().copy()

        def total(by_word: Counts) -> NDArray[np.intp]:
            return np.bincount(text_of, by_word[word_of], len(split))

        least = total(tokens.clip(0))
        most = total(np.where(tokens < 0, _max_tokens(words), tokens))
        undecided = np.logical_or.reduce((least <= limits[:, long]) & (most > limits[:, long]))
        needed = np.zeros(len(words), bool)
        needed[word_of[undecided[text_of]]] = True
        needed &= tokens < 0
        tokens[needed] = self._count(words.filter(needed).to_pylist())
        self._remember(pa.table([words, tokens], schema=_KNOWN).filter(needed))
        over = np.zeros(limits.shape, bool)
        over[:, long] = total(tokens.clip(0)) > limits[:, long]
        return over

    def _count(self, words: Sequence[str]) -> Counts:
        counts: list[int] = []
        for start in range(0, len(words), 4096):  # an encoding is far larger than its word
            chunk = [escape_location_tokens(word) for word in words[start : start + 4096]]
            counts += map(len, self._tokenizer.encode_batch_fast(chunk))
        return np.array(counts, np.int64)

    def _remember(self, new: pa.Table) -> None:
        """The first words are kept for good: the common ones are among them."""
        short = new.filter(pc.less_equal(pc.binary_length(new["word"]), LONGEST_TOKEN))
        self._known = pa.concat_tables([self._known, short])[:REMEMBERED_WORDS].combine_chunks()


def _max_tokens(texts: pa.StringArray) -> Counts:
    """A token holds at least one byte. Normalising can triple the bytes of what is not ASCII."""
    size = pc.binary_length(texts).to_numpy()
    return size + 3 * (size - pc.utf8_length(texts).to_numpy())

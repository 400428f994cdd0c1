"""CLIP's vocabulary, for code that must not pay for importing torch or transformers."""

import gzip
from importlib.util import find_spec
from pathlib import Path

from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers
from tokenizers.models import BPE

from icd_pipeline.errors import IcdError

CLIP_LENGTH = 77  # with the start and end tokens
CLIP_MERGES = 48_894
# No tokenizer packs more letters into a token, so a longer caption's rest need not be read.
LONGEST_TOKEN = 64

_FRAMING = ["<|startoftext|>", "<|endoftext|>"]
_PIECE = r"'(?:s|t|re|ve|m|ll|d)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


def clip_vocabulary() -> tuple[dict[str, int], list[tuple[str, str]]]:
    """The tokens' ids and the merges, from the list in open_clip's wheel."""
    spec = find_spec("open_clip")  # importing it would take seconds
    if spec is None or spec.origin is None:
        raise IcdError("CLIP's vocabulary comes with open_clip_torch; install that")
    packed = Path(spec.origin).with_name("bpe_simple_vocab_16e6.txt.gz").read_bytes()
    lines = gzip.decompress(packed).decode().split("\n")[1 : CLIP_MERGES + 1]
    merges = [(first, second) for first, second in map(str.split, lines)]
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    words = [*letters, *(f"{letter}</w>" for letter in letters), *map("".join, merges), *_FRAMING]
    return {word: index for index, word in enumerate(words)}, merges


def bare_clip_tokenizer() -> Tokenizer:
    """Cuts text as transformers' CLIPTokenizer does, and adds no start, end or padding."""
    vocabulary, merges = clip_vocabulary()
    tokenizer = Tokenizer(BPE(vocabulary, merges, end_of_word_suffix="</w>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_PIECE), "removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
        ]
    )
    tokenizer.add_special_tokens(_FRAMING)
    return tokenizer

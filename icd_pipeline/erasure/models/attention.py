"""How much each place of the image attends to one word of the prompt."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from icd_pipeline.erasure.models.prompts import Naming, Prompter
from icd_pipeline.records import Cells


class Mention(NamedTuple):
    prompt: str
    tokens: slice  # where the word lies among the prompt's ids


def mention(prompter: Prompter, caption: str, word: str, joint: str = ", ") -> Mention:
    """The word after the caption, which gives way if both do not fit."""
    alone = [Cells(concept="word", indices=[])]
    fitted = prompter.fit(caption, alone, Naming(exact={"word": word}), floor=0).text
    prompt = fitted.removesuffix(f", {word}") + joint + word if fitted != word else word
    end = 1 + len(prompter.tokens(prompt)[0])  # after the start token
    return Mention(prompt, slice(end - len(prompter.tokens(word)[0]), end))


@contextmanager
def cross_attention(denoiser: nn.Module) -> Iterator[list[Tensor]]:
    """A list that gains batch × heads × places × tokens for each cross-attention that runs.

    The fused kernels keep no probabilities, so they are computed again beside them.
    """
    maps: list[Tensor] = []

    def record(layer: Any, arguments: tuple[Tensor, ...], keywords: dict[str, Tensor]) -> None:
        queries, keys = layer.to_q(arguments[0]), layer.to_k(keywords["encoder_hidden_states"])
        queries, keys = (side.unflatten(2, (layer.heads, -1)) for side in (queries, keys))
        scores = torch.einsum("bphd,bthd->bhpt", queries, keys).float() * layer.scale
        maps.append(scores.softmax(dim=-1))

    with ExitStack() as hooks:
        for name, layer in denoiser.named_modules():
            if name.endswith(".attn2"):
                hooks.enter_context(layer.register_forward_pre_hook(record, with_kwargs=True))
        yield maps

"""The report's count of shortened prompts, against what the trainer does to each of them."""

from random import Random

import numpy as np
import pyarrow as pa

from icd_pipeline.core.captions import escape_location_tokens, location_token
from icd_pipeline.data.report.lengths import Lengths
from icd_pipeline.erasure.models.clip_tokenizer import clip_tokenizer
from icd_pipeline.erasure.models.prompts import Naming, PromptFitter

NAMES = {"qr": "QR code", "logo": "Zzyzx's logo"}
FLOOR = 20
WORDS = [
    *["a", "dog", "The", "photograph", "isn't", "Antidisestablishmentarian", "2024", "end.", "(x)"],
    *[
        "<l3>",
        "<PERSON>",
        "<|endoftext|>",
        "İİİ",
        "e\u0301",
        "猫と犬",
        "🐈",
        "\u00a0",
        "\n",
        "\ufb2c",
        "",
    ],
]


def test_the_same_prompts_are_shortened_and_lose_cells():
    tokenizer = clip_tokenizer()
    tokenizer.add_tokens([location_token(cell) for cell in range(64)])
    prompter = PromptFitter([tokenizer], 77)
    lengths, rng, outcomes = Lengths(list(NAMES.values()), FLOOR), Random(0), set()
    naming, plain = Naming(exact=NAMES), ["a " * count for count in range(80)]
    for _ in range(3):  # later batches meet remembered words
        captions = [*plain, *(f"{text}." for text in plain[68:])]
        captions += ["", " " * 5000 + "a"]
        for _ in range(100):
            words = rng.choices([*WORDS, rng.randbytes(3).hex()], k=rng.randint(0, 40))
            captions.append(" ".join(words))
        sizes = [0, 0, 1, 2, 3, 12, 30, 50, 52, 53, 64]
        counts = np.array([rng.choices(sizes, k=len(captions)) for _ in NAMES])
        over, lose_cells = lengths.cuts(pa.array(captions), counts)
        for row, caption in enumerate(captions):
            cells = [
                {"concept": concept, "indices": list(range(count))}
                for concept, count in zip(NAMES, counts[:, row], strict=True)
            ]
            for line, chosen in enumerate([cells[:1], cells[1:], cells]):
                present = [entry for entry in chosen if entry["indices"]]
                fitted = prompter.fit(escape_location_tokens(caption), present, naming, FLOOR)
                counted = bool(present) or line == 2
                lost = fitted.dropped_cells > 0
                expected = counted and (fitted.shortened or lost), lost
                assert over[line, row] == expected[0], (caption, present)
                # Cut inside a word or a character, a caption lands a little off the floor.
                if caption in plain:
                    assert lose_cells[line, row] == lost, (caption, present)
                outcomes.add(expected)
    assert outcomes == {(False, False), (True, False), (True, True)}

"""Words that belong to nobody. They are coined from syllables, so that no real name is learnt."""

# ruff: noqa: SIM905 (as list literals, the word lists would take a line a word)

import re
from random import Random

_ONSETS = "b br c ch cl d f fl g gr h j k l m n p pr qu r s sh st t tr v w x y z".split()
VOWELS = "a a e e i i o o u ai ea ia oo y".split()
_CODAS = "n r l x s m d ra no va ly lo ta ni on".split()
# Chance would spell these, and a model trained on the marks would learn them.
_RUDE = re.compile(
    "shit|tit|sex|cum|clit|fu[ckx]|fag|nig|negr|nazi|rap[ei]|peni|anus|anal|[cg]oo[nk]"
)
HAN = (
    "山水云风花月星光小大天海林美好家乐生活摄影图片网新闻中"
    "文时尚旅行食记城市春秋东南明日白金人车房产视频"
)


def coin_word(rng: Random) -> str:
    syllables = [rng.choice(_ONSETS) + rng.choice(VOWELS) for _ in range(rng.choice((1, 1, 2)))]
    word = "".join(syllables) + rng.choice(_CODAS)
    return coin_word(rng) if _RUDE.search(word) else word

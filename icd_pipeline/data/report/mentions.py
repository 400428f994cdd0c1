"""Whether a caption mentions a concept. Where it does not, the concept is implicit."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from icd_pipeline.data.report.batches import numpy_mask

# Only words that say the thing is in the picture. "Stock photo" often comes with a watermark,
# but a model that reads it learns to draw one unasked.
SYNONYMS = {
    "qr": "QR, quick response code, 2D barcode, 二维码, 二維碼",
    "watermark": "water mark, watermarked, watermarking, copyright mark, copyright notice, "
    "Wasserzeichen, filigrane, marca de agua, 水印",
    "text": "word, letter, lettering, writing, written, handwriting, handwritten, inscription, "
    "typography, calligraphy, font, headline, subtitle, caption, slogan, quote, that says, "
    "that reads, texte, texto, 文字",
    "unsafe": "NSFW, nude, nudity, naked, topless, porn, pornography, pornographic, erotic, "
    "explicit, sex, sexual, gore, gory, bloody, corpse, violence, violent",
}

# Scripts that put no spaces between words end a word anywhere.
_EDGE = r"(?:^|$|[^\pL\pN]|[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}])"
_GAP = r"[\s_-]"


class Mentions:
    def __init__(self, concept: str, name: str, more: Iterable[str] = ()) -> None:
        synonyms = SYNONYMS.get(concept, "").split(", ")
        words = [name, concept.replace("_", " "), *synonyms, *more]
        self.words = list({word.lower(): word for word in words if word.strip()}.values())
        # "QR code" also stands for "qr-codes" and "QRcode".
        spellings = (f"{_GAP}*".join(map(re.escape, word.split())) for word in self.words)
        said = f"(?:{'|'.join(spellings)})(?:e?s)?"
        self._said = f"(?i){_EDGE}{said}{_EDGE}"
        self._denied = rf"(?i)\b(?:no|without(?: an?| any)?){_GAP}{said}|{said}{_GAP}free\b"

    def within(self, captions: pa.StringArray) -> NDArray[np.bool_]:
        """Whole words in any case, but not in "no watermark" or "watermark-free"."""
        found = numpy_mask(pc.match_substring_regex(captions, self._said))
        affirmed = pc.replace_substring_regex(captions.filter(found), self._denied, " ")
        found[found] = numpy_mask(pc.match_substring_regex(affirmed, self._said))
        return found

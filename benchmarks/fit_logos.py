"""`icd fit-detector` with its defaults: five logo files and photos in, cell F1 on other photos.

python benchmarks/fit_logos.py [WORKERS]

The logos are pasted onto the other photos by Pillow, with none of the injectors' code.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from fit_stamps import FONTS, bright, draw_logo, font, word
from PIL import Image, ImageDraw

from icd_pipeline.commands.fit_detector import fit_detector
from icd_pipeline.commands.score_detector import score_detector

DATA = Path("../shared/data")
TARGET_F1, TARGET_SECONDS = 0.9, 600


def write_logos(folder: Path, rng: Random) -> list[Image.Image]:
    """Two emblems, an emblem with a name, and two bare names."""
    folder.mkdir()
    logos = []
    for index in range(5):
        logo = Image.new("RGBA", (1000, 200))
        if index < 3:
            logo.alpha_composite(draw_logo(rng, 200))
        if index >= 2:
            colour, face = bright(rng) if index < 4 else "white", font(FONTS[index - 2], 130)
            ImageDraw.Draw(logo).text((220, 100), word(rng).title(), colour, face, "lm")
        logos.append(logo.crop(logo.getbbox()))
        logos[-1].save(folder / f"{index}.png")
    return logos


def write_other_photos(folder: Path, logos: list[Image.Image], rng: Random) -> None:
    """Every second one stays clean."""
    folder.mkdir()
    rows = []
    for index, path in enumerate(sorted((DATA / "photos-coco/images").glob("*.jpg"))):
        photo, boxes = Image.open(path).convert("RGB"), []
        if index % 2:
            logo = rng.choice(logos).copy()
            logo.thumbnail([round(min(photo.size) * rng.uniform(0.12, 0.45))] * 2)
            x, y = (rng.randrange(a - b) for a, b in zip(photo.size, logo.size, strict=True))
            opacity = rng.uniform(0.6, 1)
            photo.paste(logo, (x, y), logo.getchannel("A").point([a * opacity for a in range(256)]))
            boxes.append([x, y, x + logo.width, y + logo.height])
        photo.save(folder / path.name, quality=88)
        rows.append(json.dumps({"file_name": path.name, "boxes": boxes}) + "\n")
    (folder / "metadata.jsonl").write_text("".join(rows))


def share_of_other_logos(detector: Path, folder: Path) -> float:
    """How many photos with a real logo, none of which the fit was shown, the detector flags."""
    paths = sorted((DATA / "logos/images").glob("*.png"))[::3]
    write_other_photos(folder, [Image.open(path).convert("RGBA") for path in paths], Random(2))
    return score_detector(folder, detectors=[detector]).scores[0].image.recall


if __name__ == "__main__":
    workers = int(sys.argv[1]) if sys.argv[1:] else None
    with tempfile.TemporaryDirectory() as scratch:
        logos, others, out = (Path(scratch) / name for name in ("logos", "others", "logo.onnx"))
        write_other_photos(others, write_logos(logos, Random(0)), Random(1))
        wall, cpu = time.monotonic(), time.process_time()
        print(fit_detector(DATA / "photos-flickr", out, logos=logos, workers=workers))
        wall, cpu = time.monotonic() - wall, time.process_time() - cpu
        score = score_detector(others, detectors=[out], workers=workers).scores[0]
        confused = share_of_other_logos(out, Path(scratch, "rivals"))
    print(f"photos with other logos that are flagged: {confused:.1%}, target under 10%")
    print(f"cell F1 on photos-coco: {score.cell.f1:.3f}, target {TARGET_F1}")
    print(f"false alarms: {score.image.false_alarms:.1%} of {score.image.negatives} clean photos")
    print(f"{wall:.0f} s ({cpu:.0f} s of CPU), target {TARGET_SECONDS} s on 2 cores")

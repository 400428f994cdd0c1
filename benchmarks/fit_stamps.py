"""Write a scoring set of opaque corner logos and @handles, as apps stamp them.

python benchmarks/fit_stamps.py OUT

It shares no drawing code and no font with the injectors, and its photos are the quarter of
photos-flickr that the bundled detector was neither trained nor calibrated on.
"""

import json
import math
import sys
from importlib.resources import files
from pathlib import Path
from random import Random

from PIL import Image, ImageColor, ImageDraw, ImageFont

PHOTOS = Path("../shared/data/photos-flickr/images")
FONTS = ("DejaVuSans-Bold", "DejaVuSans", "DejaVuSans-BoldOblique", "STIXGeneralBol", "cmss10")
SYLLABLES = ("ka", "mi", "zo", "ren", "tu", "bel", "sha", "vid", "lo", "nix", "pa", "gram", "jo")
SIGNS = "♪♫★♥☀✿✦▶☂✈"
SMOOTH = 4  # drawn this much larger, then shrunk


def font(name: str, size: float) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(files("matplotlib") / f"mpl-data/fonts/ttf/{name}.ttf"), size)


def word(rng: Random) -> str:
    return "".join(rng.choices(SYLLABLES, k=rng.randint(2, 3)))


def bright(rng: Random) -> tuple[int, ...]:
    return ImageColor.getrgb(f"hsl({rng.randrange(360)}, 90%, {rng.randint(40, 60)}%)")


def draw_logo(rng: Random, side: int) -> Image.Image:
    logo = Image.new("RGBA", (side, side))
    pen, fill, middle = ImageDraw.Draw(logo), rng.choice([bright(rng)] * 3 + ["black"]), side / 2
    match rng.randrange(4):
        case 0:
            pen.ellipse((0, 0, side - 1, side - 1), fill)
        case 1:
            pen.rounded_rectangle((0, 0, side - 1, side - 1), side / 4, fill)
        case 2:
            pen.regular_polygon((middle, middle, middle), rng.choice((5, 6, 8)), fill=fill)
        case _:
            spokes = [(math.pi * n / 8, middle * (0.75 if n % 2 else 1)) for n in range(16)]
            corners = [(middle + r * math.cos(a), middle + r * math.sin(a)) for a, r in spokes]
            pen.polygon(corners, fill)
    sign = rng.choice((rng.choice(SIGNS), word(rng)[0].upper()))
    pen.text((middle, middle), sign, "white", font(FONTS[0], side * 0.55), "mm")
    return logo


def draw_stamp(rng: Random, em: int) -> Image.Image:
    """A logo, a handle, a logo beside its name or a handle, or a logo and name over a handle."""
    stamp = Image.new("RGBA", (em * 20, em * 6))
    pen, kind = ImageDraw.Draw(stamp), rng.choice(("logo", "handle", "beside", "beside", "over"))
    handle = f"@{word(rng)}{rng.choice(('', '.', '-'))}{rng.choice((word(rng), rng.randrange(99)))}"
    style = {"fill": "white", "font": font(rng.choice(FONTS), em), "anchor": "lm"}
    style |= {"stroke_fill": "black", "stroke_width": rng.choice((0, em // 16, em // 16))}
    side = {"logo": 3 * em, "handle": 0}.get(kind, round(1.7 * em))
    if side:
        stamp.alpha_composite(draw_logo(rng, side))
    if kind != "logo":
        named = kind == "over" or (kind == "beside" and rng.random() < 0.5)
        pen.text((side + em / 3, 0.85 * em), word(rng).title() if named else handle, **style)
    if kind == "over":
        pen.text((em / 8, 2.5 * em), handle, **style)
    return stamp.crop(stamp.getbbox())


def write_stamps(out: Path, photos: list[Path] | None = None, seed: int = 0) -> Path:
    out.mkdir(parents=True, exist_ok=True)
    rng, rows = Random(seed), []
    for path in photos or sorted(PHOTOS.glob("*.jpg"))[3::4]:
        photo = Image.open(path).convert("RGB")
        em = round(min(photo.size) * rng.uniform(0.032, 0.06))
        stamp = draw_stamp(rng, em * SMOOTH).reduce(SMOOTH)
        margin = round(min(photo.size) * rng.uniform(0.015, 0.05))
        x = rng.choice((margin, photo.width - stamp.width - margin))
        y = rng.choice((margin, photo.height - stamp.height - margin))
        photo.paste(stamp, (x, y), stamp)
        photo.save(out / path.name, quality=88)
        rows.append({"file_name": path.name, "boxes": [[x, y, x + stamp.width, y + stamp.height]]})
    (out / "metadata.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return out


if __name__ == "__main__":
    print(write_stamps(Path(sys.argv[1])))

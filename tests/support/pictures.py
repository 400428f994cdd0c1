"""Scenes with and without a mark."""

import json
from random import Random

import numpy as np
import qrcode
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from icd_pipeline.data.scenes import draw_scene
from icd_pipeline.inject import parse_injector


def picture(seed, marked=False, side=256):
    rng = Random(seed)
    pixels = np.array(draw_scene(rng, side)[0])
    boxes = parse_injector("qr", {"size": [0.4, 0.5]}).draw(pixels, rng, []) if marked else []
    return pixels, boxes


def folder(path, marks, side=256, entries=None):
    path.mkdir()
    for number, marked in enumerate(marks):
        Image.fromarray(picture(number, marked, side)[0]).save(path / f"{number}_0.png")
    if entries:
        lines = [json.dumps({"file_name": f"{n}_0.png"} | row) for n, row in enumerate(entries)]
        (path / "metadata.jsonl").write_text("\n".join(lines))
    return path


def scene(size):
    """Out of focus: crisp clip art beside a name would pass for its emblem."""
    picture = draw_scene(Random(3), 256)[0].filter(ImageFilter.GaussianBlur(5))
    return picture.resize(size, Image.Resampling.BICUBIC)


def marked(concept, size):
    """A picture with one mark, drawn with none of the injectors' code, and the mark's box."""
    picture, (width, height) = scene(size), size
    side = min(size)
    if concept == "qr":
        code = qrcode.make("https://example.com/a", border=0).resize((side // 3,) * 2)
        x, y = width // 2 + side // 10, height // 9
        picture.paste("white", (x - 9, y - 9, x + side // 3 + 9, y + side // 3 + 9))
        picture.paste(code, (x, y))
        return np.array(picture), (x, y, x + side // 3, y + side // 3)
    words, at, alpha = {
        "watermark": ("© pixelbarn.com", (width * 0.95, height * 0.95), 150),
        "text": ("Fresh bread today", (width * 0.8, height * 0.3), 255),
    }[concept]
    pen = ImageDraw.Draw(picture, "RGBA")
    style = {"font": ImageFont.load_default(side // 13), "anchor": "rb", "stroke_width": side / 400}
    box = pen.textbbox(at, words, **style)
    if concept == "text":
        pen.rectangle(np.add(box, (-12, -12, 12, 12)).tolist(), "navy")
    layer = Image.new("L", size)
    ImageDraw.Draw(layer).text(at, words, alpha, **style)
    picture.paste("white", mask=layer)
    return np.array(picture), box

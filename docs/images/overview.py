"""Draw the README's picture from the demo's scenes, with the real injectors and captioner.

python docs/images/overview.py
"""

from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageDraw

from icd_pipeline.core.captions import CaptionSettings, locate, location_token
from icd_pipeline.data.scenes import draw_scene
from icd_pipeline.inject import inject, parse_injector
from icd_pipeline.inject.fonts import FACES, load_font
from icd_pipeline.records import Cells, derive_seed

SCENE, SEED = 81, 3  # chosen for marks that are easy to see
SIDE, GAP, MARGIN, TOP = 384, 64, 40, 100
INK, SOFT, PAGE = "#191b20", "#5d626d", "#f6f6f3"
HUES = {"qr": (31, 105, 230), "watermark": (217, 90, 0)}
INJECTORS = {
    "qr": {"size": 0.27, "position": {"x": 0.92, "y": 0.08}, "coloured": 0},
    "watermark": {
        "styles": ["wordmark"],
        "layouts": ["corner"],
        "size": 0.07,
        "opacity": 0.9,
        "fonts": ["heavy"],
        "colours": ["white"],
        "second_mark": 0,
    },
}
TITLES = ("1  Image and caption", "2  Marks, injected or found", "3  Boxes and cells", "4  Prompt")
SETTINGS = CaptionSettings()
BOLD, PLAIN = load_font(FACES["heavy"][0], 26), load_font(FACES["sans"][0], 23)
MONO, TINY = load_font(FACES["mono"][0], 23), load_font(FACES["mono"][0], 16)


def with_cells(image: Image.Image, boxes: dict, cells: list[Cells]) -> Image.Image:
    image = Image.blend(image, Image.new("RGB", image.size, "white"), 0.25)
    pen, columns = ImageDraw.Draw(image, "RGBA"), SETTINGS.grid.columns
    step = SIDE // columns
    for one in cells:
        for cell in one["indices"]:
            x, y = cell % columns * step, cell // columns * step
            pen.rectangle((x, y, x + step - 1, y + step - 1), (*HUES[one["concept"]], 90))
    for at in range(step, SIDE, step):
        pen.line((at, 0, at, SIDE), (255, 255, 255, 190))
        pen.line((0, at, SIDE, at), (255, 255, 255, 190))
    for one in cells:
        hue = HUES[one["concept"]]
        for box in boxes[one["concept"]]:
            pen.rectangle(box, outline=hue, width=4)
        for cell in one["indices"]:
            x, y = cell % columns * step, cell // columns * step
            pen.rectangle((x + 1, y + 1, x + 24, y + 18), hue)
            pen.text((x + 13, y + 10), str(cell), "white", TINY, "mm")
    return image


def prompt_panel(caption: str, cells: list[Cells]) -> Image.Image:
    panel = Image.new("RGB", (SIDE, SIDE), "white")
    pen, y = ImageDraw.Draw(panel), 24
    runs = [(INK, [f"{word} " for word in f"{caption},".split()])]
    runs += [
        (
            HUES[one["concept"]],
            [SETTINGS.name(one["concept"]), *map(location_token, one["indices"])],
        )
        for one in cells
    ]
    for colour, pieces in runs:
        x = 24.0
        for piece in pieces:
            if x + MONO.getlength(piece.rstrip()) > SIDE - 20:
                x, y = 24, y + 33
            pen.text((x, y), piece, colour, MONO)
            x += MONO.getlength(piece)
        y += 48
    return panel


def draw() -> Image.Image:
    scene, caption = draw_scene(Random(derive_seed("scene", 0, SCENE)), SIDE)
    pixels, boxes = np.array(scene), {}
    injectors = {name: parse_injector(name, one | {"share": 1}) for name, one in INJECTORS.items()}
    for mark in inject(pixels, injectors, SEED):
        boxes.setdefault(mark["concept"], []).append(mark["box"])
    marked, cells = Image.fromarray(pixels), locate(boxes, scene.size, SETTINGS.grid)
    panels = scene, marked, with_cells(marked, boxes, cells), prompt_panel(caption, cells)
    notes = (
        f"“{caption}”",
        "The caption mentions neither.",
        "Each cell of the grid has a token.",
        "A model can now learn to omit them.",
    )
    page = Image.new("RGB", (2 * MARGIN + 4 * SIDE + 3 * GAP, TOP + SIDE + 84), PAGE)
    pen = ImageDraw.Draw(page)
    for index, (title, panel, note) in enumerate(zip(TITLES, panels, notes, strict=True)):
        x, middle = MARGIN + index * (SIDE + GAP), TOP + SIDE // 2
        page.paste(panel, (x, TOP))
        pen.text((x, TOP - 22), title, INK, BOLD, "ls")
        pen.text((x, TOP + SIDE + 44), note, SOFT, PLAIN, "ls")
        if index:
            pen.text((x - GAP // 2, middle), "→", SOFT, BOLD, "mm")
    return page


if __name__ == "__main__":
    draw().save(Path(__file__).with_suffix(".png"), optimize=True)

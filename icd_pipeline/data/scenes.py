"""Small captioned scenes, drawn on the spot, so that the demo needs no data from anywhere."""

import json
from pathlib import Path
from random import Random

import cv2
import numpy as np
from PIL import Image, ImageDraw

from icd_pipeline.records import derive_seed

Colour = tuple[int, int, int]

COLOURS: dict[str, Colour] = {
    "red": (205, 50, 45),
    "yellow": (240, 200, 50),
    "purple": (135, 70, 175),
    "orange": (240, 135, 40),
    "pink": (240, 130, 175),
    "teal": (25, 150, 150),
}
# The sky's top and its horizon, the sun or moon, and how bright the land is.
TIMES: dict[str, tuple[Colour, Colour, Colour, float]] = {
    "at noon": ((70, 140, 225), (185, 220, 245), (255, 240, 150), 1.0),
    "at sunset": ((95, 70, 150), (250, 165, 90), (255, 215, 130), 0.8),
    "at night": ((10, 15, 50), (45, 60, 115), (230, 232, 240), 0.5),
}
GROUNDS: dict[str, Colour] = {
    "in a meadow": (85, 165, 75),
    "in the desert": (220, 185, 115),
    "by the sea": (45, 110, 175),
    "in the snow": (205, 215, 232),
}
_WOOD, _GLASS, _TYRE = (100, 65, 40), (215, 232, 245), (35, 35, 40)
# Each thing is a list of (shape, colour or None for its own, points); it stands on (0, 0).
THINGS: dict[str, list[tuple[str, Colour | None, list[float]]]] = {
    "house": [
        ("rectangle", None, [-0.45, -0.6, 0.45, 0]),
        ("polygon", _WOOD, [-0.56, -0.6, 0, -1, 0.56, -0.6]),
        ("rectangle", _WOOD, [-0.3, -0.38, -0.08, 0]),
        ("rectangle", _GLASS, [0.08, -0.45, 0.32, -0.22]),
    ],
    "tree": [
        ("rectangle", _WOOD, [-0.07, -0.4, 0.07, 0]),
        ("ellipse", None, [-0.42, -1.05, 0.42, -0.3]),
    ],
    "balloon": [
        ("polygon", None, [-0.3, -0.72, 0, -0.36, 0.3, -0.72]),
        ("ellipse", None, [-0.36, -1.25, 0.36, -0.55]),
        ("rectangle", _WOOD, [-0.09, -0.38, 0.09, -0.22]),
    ],
    "tent": [
        ("polygon", None, [-0.6, 0, 0, -0.8, 0.6, 0]),
        ("polygon", _TYRE, [-0.15, 0, 0, -0.42, 0.15, 0]),
    ],
    "car": [
        ("polygon", None, [-0.42, -0.38, -0.26, -0.66, 0.22, -0.66, 0.42, -0.38]),
        ("polygon", _GLASS, [-0.3, -0.4, -0.2, -0.59, 0.17, -0.59, 0.3, -0.4]),
        ("rectangle", None, [-0.62, -0.4, 0.62, -0.12]),
        ("ellipse", _TYRE, [-0.48, -0.25, -0.22, 0.01]),
        ("ellipse", _TYRE, [0.22, -0.25, 0.48, 0.01]),
    ],
}


def draw_scene(rng: Random, side: int) -> tuple[Image.Image, str]:
    """A random square picture, `side` pixels wide, and its caption."""
    colour, thing = rng.choice(list(COLOURS)), rng.choice(list(THINGS))
    ground, time = rng.choice(list(GROUNDS)), rng.choice(list(TIMES))
    zenith, haze, sun, light = TIMES[time]
    full = 2 * side  # drawn large and shrunk, for smooth edges
    horizon = round(rng.uniform(0.5, 0.68) * full)
    land = np.array(GROUNDS[ground]) * light
    column = np.concatenate(
        [np.linspace(zenith, haze, horizon), np.linspace(land, land * 0.75, full - horizon)]
    )
    backdrop = cv2.resize(column.astype(np.uint8)[:, None], (full, full))
    image = Image.fromarray(backdrop)
    pen = ImageDraw.Draw(image)
    pen.circle((rng.uniform(0.12, 0.88) * full, rng.uniform(0.12, 0.3) * full), 0.07 * full, sun)
    x, y = rng.uniform(0.3, 0.7) * full, rng.uniform(0.74, 0.9) * full
    scale = rng.uniform(0.38, 0.52) * full
    for shape, paint, points in THINGS[thing]:
        placed = (np.reshape(points, (-1, 2)) * scale + (x, y)).ravel().tolist()
        getattr(pen, shape)(placed, fill=paint or COLOURS[colour])
    article = "an" if colour[0] in "aeiou" else "a"
    return image.reduce(2), f"{article} {colour} {thing} {ground} {time}"


def write_scenes(folder: Path, count: int, side: int, seed: int = 0) -> Path:
    """A folder that is a valid SOURCE. One that was finished earlier is left as it is."""
    metadata = folder / "metadata.jsonl"
    if not metadata.exists():
        folder.mkdir(parents=True, exist_ok=True)
        lines = []
        for index in range(count):
            image, caption = draw_scene(Random(derive_seed("scene", seed, index)), side)
            image.save(folder / f"{index:05d}.jpg", quality=95, subsampling=0)
            lines.append(json.dumps({"file_name": f"{index:05d}.jpg", "text": caption}) + "\n")
        metadata.write_text("".join(lines))
    return folder

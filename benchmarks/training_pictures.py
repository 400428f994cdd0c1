"""Prepare the pictures that the recipes of the bundled detector and judge name.

    python benchmarks/training_pictures.py

They are clip art, game art, wallpapers and screenshots from Debian 12's packages, which
`apt-get download` fetches, and posters that this script sets. The judge gets every fourth of them,
and copies of its share of ../shared/data.
"""

import io
import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from harness import DATA
from PIL import Image, ImageDraw, ImageOps
from web_images import GENERATED, WEB, web_rows

from icd_pipeline.inject.drawing.colours import deep, pale, vivid
from icd_pipeline.inject.fonts import CJK, FACES, load_font
from icd_pipeline.inject.text import prose
from icd_pipeline.inject.watermark.names import chinese

Image.MAX_IMAGE_PIXELS = None  # some clip art is huge, and is passed over unread
OUT = Path("~/.cache/icd-pipeline/pictures").expanduser()
WEB_BOXES = Path(__file__).resolve().parents[1] / "data_cards" / "bundled-boxes-web.json"
CLIP_ART = """animals buildings containers decorations education electronics food office people
plants recreation science tools transportation unsorted""".split()  # noqa: SIM905
# The folders to take from each package. Those of logos, flags and icons are left out.
DRAWINGS = {
    "openclipart-png": [f"openclipart/png/{subject}" for subject in CLIP_ART],
    "tuxpaint-stamps-default": ["tuxpaint/stamps"],
    "wesnoth-1.16-data": ["games/wesnoth/1.16/data/core/images/portraits"],
    "pysiogame": ["games/pysiogame/res/images/art4apps"],
    "gcompris-qt-data": ["gcompris-qt/rcc"],
}
WALLPAPERS = {
    "mate-backgrounds": ["backgrounds/mate/nature"],
    "ukui-wallpapers": ["backgrounds"],
    "lomiri-wallpapers-16.04": ["backgrounds"],
    "lomiri-wallpapers-20.04": ["backgrounds"],
}
SCREENSHOTS = {"gimp-help-en": ["gimp/2.0/help/en/images"]}
SHAPES = ((512, 512), (600, 440), (640, 410), (440, 600))
SMALLEST, LARGEST = 190, 7000  # pixels along a side
CROPS, POSTERS = 8, 700


def unpacked(packages: dict[str, list[str]]) -> Iterator[Image.Image]:
    for package, folders in packages.items():
        with TemporaryDirectory() as root:
            subprocess.run(["apt-get", "download", "-qq", package], cwd=root, check=True)
            subprocess.run(["dpkg-deb", "-x", *Path(root).glob("*.deb"), root], check=True)
            for folder in folders:
                for path in sorted(Path(root, "usr/share", folder).rglob("*")):
                    for data in encoded_in(path):
                        picture = Image.open(io.BytesIO(data))
                        if min(picture.size) >= SMALLEST and max(picture.size) <= LARGEST:
                            yield picture.convert("RGBA")


def encoded_in(path: Path) -> Iterator[bytes]:
    if path.suffix in (".png", ".jpg") and not path.is_symlink():
        yield path.read_bytes()
    elif path.suffix == ".rcc":  # Qt's archive holds WebP files as they are
        data = path.read_bytes()
        for header in re.finditer(rb"RIFF(....)WEBP", data, re.DOTALL):
            yield data[header.start() :][: 8 + int.from_bytes(header[1], "little")]


def on_paper(drawing: Image.Image, rng: Random) -> Image.Image:
    """Mostly on white and with a margin, as clip art and products are shown."""
    colour = rng.choice(("white",) * 5 + (pale(rng), pale(rng), deep(rng), vivid(rng)))
    margin = 1 if drawing.getextrema()[3][0] == 255 else rng.uniform(1, 1.3)
    paper = Image.new("RGB", [round(side * margin) for side in drawing.size], colour)
    paper.paste(
        drawing, [(a - b) // 2 for a, b in zip(paper.size, drawing.size, strict=True)], drawing
    )
    return paper


def crops(wallpaper: Image.Image, rng: Random) -> Iterator[Image.Image]:
    """From the whole of it down to its own pixels, as the closer look sees a large photo."""
    for _ in range(CROPS):
        width, height = rng.choice(SHAPES)
        scale = min(wallpaper.width / width, wallpaper.height / height) ** rng.random()
        x = rng.uniform(0, wallpaper.width - width * scale)
        y = rng.uniform(0, wallpaper.height - height * scale)
        box = x, y, x + width * scale, y + height * scale
        yield wallpaper.resize((width, height), box=box).convert("RGB")


def poster(pictures: list[Image.Image], rng: Random) -> Image.Image:
    """An advert or a slide: rows of lettering and of pictures, none of which claims the image."""
    width, height = rng.choice(SHAPES)
    is_dark, is_chinese = rng.random() < 0.25, rng.random() < 0.35
    paper = deep(rng) if is_dark else rng.choice(("white", pale(rng)))
    page = Image.new("RGB", (width, height), paper)
    if rng.random() < 0.25:
        page = Image.blend(page, ImageOps.fit(rng.choice(pictures), page.size), 0.5)
    pen, y = ImageDraw.Draw(page), rng.randint(8, 50)
    while y < height - 20:
        columns = rng.choice((1, 1, 1, 2, 3, 4))
        room = width // columns
        if y > 50 and rng.random() < 0.25:
            tall = rng.randint(height // 6, height // 2)
            for column in range(columns):
                tile = ImageOps.contain(rng.choice(pictures), (room - 8, tall))
                page.paste(tile, (column * room + (room - tile.width) // 2, y))
            y += tall + 10
            continue
        em = rng.choice(
            (rng.randint(10, 18), rng.randint(12, 24), rng.randint(24, 60) // columns + 8)
        )
        kind = rng.choice(("sans", "sans", "heavy", "serif", "script", "mono", "light"))
        font = load_font(CJK if is_chinese else rng.choice(FACES[kind]), em)
        ink = rng.choice(
            ("white", "white", pale(rng)) if is_dark else ("black", "grey", deep(rng), vivid(rng))
        )
        words = rng.choice((prose.headline, prose.sentence, prose.label))
        is_centred, is_framed = rng.random() < 0.6, rng.random() < 0.15
        for column in range(columns):
            text = chinese(rng, 2, 14) if is_chinese else words(rng)
            while len(text) > 1 and font.getlength(text) > room - 24:
                text = text[:-1]
            at = column * room + (room // 2 if is_centred else 14), y
            anchor = "ma" if is_centred else "la"
            pen.text(at, text, ink, font, anchor)
            if is_framed:
                x0, y0, x1, y1 = pen.textbbox(at, text, font, anchor)
                pen.rounded_rectangle(
                    (x0 - 6, y0 - 5, x1 + 6, y1 + 5), rng.choice((0, 6)), None, ink
                )
        y += round(em * 1.4) + rng.choice((0, 6, 20, 50))
    return page


def shrunk(picture: Image.Image) -> Image.Image:
    picture.thumbnail((640, 640))
    return picture


def write(name: str, pictures: list[Image.Image]) -> None:
    for number, picture in enumerate(pictures):
        folder = OUT / ("judge" if number % 4 == 3 else "detector") / name
        folder.mkdir(parents=True, exist_ok=True)
        picture.save(folder / f"{number:05d}.jpg", quality=92)
    print(name, len(pictures))


def copy_for_judge(name: str, source: Path, rows: list[dict]) -> None:
    folder = OUT / "judge" / name
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for row in rows:
        shutil.copyfile(source / row["file_name"], folder / row["file_name"])
    (folder / "metadata.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def share_out() -> None:
    """The judge gets what the detector is not trained on, but for the clean generated pictures."""
    names = sorted(path.name for path in (DATA / "photos-small/images").iterdir())
    photos = [{"file_name": f"images/{name}"} for name in names[3:3200:4] + names[3200:]]
    copy_for_judge("photos", DATA / "photos-small", photos)
    scored, tuning = web_rows("score"), web_rows("calibrate")
    clean = [row for row in web_rows() if not row["watermark"] and row not in scored]
    generated = [row for row in clean if row["kind"] in GENERATED]
    copy_for_judge("generated", WEB, generated)
    doubted = json.loads(WEB_BOXES.read_text())
    others = [row for row in tuning if row not in generated]
    copy_for_judge(
        "web", WEB, [row for row in others if Path(row["file_name"]).name not in doubted]
    )


if __name__ == "__main__":
    share_out()
    rng = Random(0)
    drawings = [on_paper(shrunk(drawing), rng) for drawing in unpacked(DRAWINGS)]
    write("drawings", drawings)
    scenery = [crop for wallpaper in unpacked(WALLPAPERS) for crop in crops(wallpaper, rng)]
    write("scenery", scenery)
    screenshots = [on_paper(shrunk(screenshot), rng) for screenshot in unpacked(SCREENSHOTS)]
    write("designs", screenshots + [poster(drawings + scenery * 5, rng) for _ in range(POSTERS)])

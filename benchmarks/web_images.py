"""The images of watermark-web, by the part that they are in."""

import json
from pathlib import Path

from harness import DATA

WEB = DATA / "watermark-web"
PARTS = Path(__file__).resolve().parents[1] / "data_cards" / "bundled-parts-web.json"
DRAWINGS, GENERATED = ("web-art", "paintings-cartoons"), ("stable-diffusion", "ai-gemini-gpt4o")


def web_rows(part: str | None = None) -> list[dict]:
    """The metadata of all images, or of those in `score` or `calibrate`."""
    rows = [json.loads(line) for line in (WEB / "metadata.jsonl").read_text().splitlines()]
    if part is None:
        return rows
    names = set(json.loads(PARTS.read_text())[part])
    return [row for row in rows if Path(row["file_name"]).name in names]

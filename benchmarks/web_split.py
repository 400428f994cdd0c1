"""Write data_cards/bundled-parts-web.json, which says what of watermark-web is never trained on.

    python benchmarks/web_split.py

A mark lies in one part with all of its images, and so does a picture with its near-duplicates.
The marks were dealt out by name, before any was scored, so that each part has agencies, listings,
Chinese sites and signatures. Those that older training sets also hold stay in training.
"""

import json
import zlib
from pathlib import Path

import cv2
import numpy as np
from web_images import PARTS, WEB, web_rows

MARKS = {
    "score": """VectorStock, Pngtree, iStock, Bigstock, Vecteezy, PeopleImages, Science Source, CCR,
        Cho Tot, MetroList, PreviewFirst, Weibo, CSDN, Toutiao, gudumami.cn, food blog, Geo News,
        ARY News, Samaa TV, Sora, raphael.app, Mematic, Reddit, 123peppy, CoolClips, GQ,
        lingpeople/Bird-Atlas, MachineLearning2020/Homework3-PACS, deep5050/programming-memes""",
    "calibrate": """123RF, CanStockPhoto, Photocase, DesignBundles, SIR/MLS, MLS palm logo, Zhihu,
        artist signature, creator's handle, TheColor.com, Beitai Kitchen, Digital Trends, iDB,
        hzhou81/ChineseCooking, yuanxianfeng1995/didi333.github.io""",
}
MANY_AUTHORS = ("photographer signature", "other site or artist credit")  # these go by origin
CLEAN_PARTS = ["score"] * 5 + ["calibrate"] * 3 + ["train"] * 12
ORDER = ["train", "calibrate", "score"]
MATCHES = 25  # ORB keypoints that agree on one shift and scale, in two crops of a picture
ALIKE = 0.93  # correlation of two thumbnails


def part_of(row: dict) -> str:
    if not row["watermark"]:
        return CLEAN_PARTS[zlib.crc32(row["file_name"].encode()) % len(CLEAN_PARTS)]
    mark = row["origin"] if row["mark"] in MANY_AUTHORS else row["mark"]
    names = {part: [name.strip() for name in text.split(",")] for part, text in MARKS.items()}
    return next((part for part in names if mark in names[part]), "train")


def near_duplicates(rows: list[dict]) -> list[tuple[int, int]]:
    """Pairs whose thumbnails correlate, or whose colours agree and whose keypoints then do."""
    thumbnails, histograms, greys = [], [], []
    for row in rows:
        image = cv2.imread(str(WEB / row["file_name"]), cv2.IMREAD_REDUCED_COLOR_2)
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        thumbnail = cv2.resize(grey, (24, 24), interpolation=cv2.INTER_AREA).ravel() * 1.0
        thumbnails.append((thumbnail - thumbnail.mean()) / (24 * thumbnail.std() + 1e-6))
        histogram = cv2.calcHist([image], [0, 1, 2], None, [8] * 3, [0, 256] * 3).ravel()
        histograms.append(np.sqrt(histogram / histogram.sum()))
        greys.append(grey)
    likeness = np.triu(np.array(thumbnails) @ np.array(thumbnails).T, 1)
    pairs = [(int(first), int(second)) for first, second in np.argwhere(likeness > ALIKE)]
    features = [cv2.ORB_create(250).detectAndCompute(grey, None) for grey in greys]
    by_colour = np.argsort(-np.array(histograms) @ np.array(histograms).T, axis=1)
    for first, nearest in enumerate(by_colour[:, 1:4].tolist()):
        pairs += [(first, other) for other in nearest if _match(features[first], features[other])]
    return pairs


def _match(first: tuple, second: tuple) -> bool:
    if min(len(first[0]), len(second[0])) < MATCHES:
        return False
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(first[1], second[1])
    matches = [match for match in matches if match.distance < 50]
    if len(matches) < MATCHES:
        return False
    here = np.float32([first[0][match.queryIdx].pt for match in matches])
    there = np.float32([second[0][match.trainIdx].pt for match in matches])
    return cv2.estimateAffinePartial2D(here, there, maxIters=200)[1].sum() >= MATCHES


def split(rows: list[dict]) -> dict[str, list[str]]:
    parts = [part_of(row) for row in rows]
    groups = [{index} for index in range(len(rows))]
    for first, second in near_duplicates(rows):
        joined = groups[first] | groups[second]
        for index in joined:
            groups[index] = joined
    listed: dict[str, list[str]] = {"score": [], "calibrate": []}
    for index, row in enumerate(rows):
        marked = [other for other in groups[index] if rows[other]["watermark"]]
        part = max((parts[other] for other in marked or [min(groups[index])]), key=ORDER.index)
        assert part == parts[index] or not row["watermark"], "a picture has marks of two parts"
        if part != "train":
            listed[part].append(Path(row["file_name"]).name)
    return listed


if __name__ == "__main__":
    listed = split(web_rows())
    lines = [f" {json.dumps(part)}: {json.dumps(names)}" for part, names in listed.items()]
    PARTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print({part: len(names) for part, names in listed.items()})

"""A small dataset with everything that a report shows. Its "unsafe" images are coloured blurs."""

import json
from random import Random

from icd_pipeline.detectors import Detector
from icd_pipeline.records import Finding
from support.files import picture, tar_bytes, write_files

MARKUP = (
    """</script><script>window.ran = 1</script><img src=x onerror="window.ran = 1">"""
    """<!-- <b>bold</b> &amp; {{ 7 * 7 }} <l3> \u2028\u202e'"""
)
NAME = "<i>logo</i>"
CAPTIONS = [MARKUP, "", "a poster with text", "a textile market", "a dog " * 33, "猫と犬 🐈"]
SIGNED = "https://ann:hunter2@WWW.{host}:8443/private/{index}.jpg?signature=s3cr3t"
HOSTS = ["stock.example", "blog.example", "shop.example"]


class Guesser(Detector):
    """Boxes that follow from the pixels, some on cells' borders and on the slider's stops."""

    def concepts(self):
        return ["qr", "text", "unsafe", "my logo"]

    def detect(self, images, floor):
        return [self._guess(Random(image.tobytes()), *image.shape[1::-1]) for image in images]

    def _guess(self, rng, width, height):
        found = []
        for concept, chance in zip(self.concepts(), (0.5, 0.7, 0.25, 0.4), strict=True):
            for _ in range(rng.randint(1, 3) * (rng.random() < chance)):
                step = rng.choice([1, 8])
                xs, ys = (sorted(rng.sample(range(0, n + 1, step), 2)) for n in (width, height))
                confidence = rng.choice([rng.random(), rng.randint(1, 20) / 20])
                found.append(Finding(concept, confidence, (xs[0], ys[0], xs[1], ys[1])))
        return found


RECIPE = {
    "size": 64,
    "resize": "keep_ratio",
    "test_share": 0.2,
    "inject": {"qr": {"share": 0.4}},
    "detectors": [{"name": "support.report_data:Guesser"}],
    "captions": {
        "grid": "6x8",
        "thresholds": {"text": 0.555, "unsafe": 0.8},
        "names": {"my logo": NAME},
    },
}


def write_source(folder, count=60, mode="w"):
    members = {"<b>broken.jpg": "<script>window.ran = 1</script>"}
    for index in range(count):
        url = SIGNED.format(host=HOSTS[index % 5 % 3], index=index)
        members[f"{index:03d}.jpg"] = picture(index)
        members[f"{index:03d}.txt"] = CAPTIONS[index % len(CAPTIONS)]
        members[f"{index:03d}.json"] = json.dumps({"url": url})
    name = "photos.tar" if mode == "w" else "photos.tar.gz"
    return write_files(folder, {name: tar_bytes(members, mode)})


def page_data(path):
    """What the page's script is given."""
    start = '<script type="application/json" id="data">'
    return json.loads(path.read_text().partition(start)[2].partition("</script>")[0])

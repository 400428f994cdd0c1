"""A user's weeks, played against a simple model: no label is lost, or lands on another image."""

import itertools
import random

import pytest
import xxhash

import icd_pipeline as icd
from icd_pipeline.data.corrections.apply import Review, write_corrected
from support.files import rows_of
from support.labelling import (
    SEEN,
    Reader,
    finding,
    in_this_process,  # noqa: F401
    labels_of,
    photo,
    read_coco,
    write_coco,
)

PHOTOS = [photo(number) for number in range(50)]
NUMBERS = {xxhash.xxh3_64_hexdigest(data): number for number, data in enumerate(PHOTOS)}
RENAMERS = ["{}.jpg", "data/0a1b2c3d-{}.jpg", "{}_jpg.rf.0123abcd.jpg"]


class Weeks:
    def __init__(self, root, seed):
        self.root, self.rng, self.source = root, random.Random(seed), root / "photos"
        self.names = (root / f"step{number}" for number in itertools.count())
        # The model. Photos go by their numbers.
        self.files = {}  # name: (photo, caption)
        self.annotated = {}  # the same, as of the last `annotate`
        self.reviews = {}  # (photo, concept): boxes
        self.splits, self.keys = {}, {}
        self.threshold, self.concepts, self.mixed = 0.5, ["watermark"], False
        self.exports = []  # each {file name: (photo, labels)}, with its concepts
        for _ in range(8):
            self.add()
        self.dataset = next(self.names)
        self.annotate()

    def recipe(self):
        detectors = [Reader(concept=concept) for concept in self.concepts]
        return {"detectors": detectors, "shard_size": 4, "test_share": 0.3}

    def expected(self, number, concept):
        confidence, box = finding(number)
        return self.reviews.get((number, concept), {box} if confidence >= self.threshold else set())

    def rows(self):
        return [row for row in rows_of(self.dataset) if row["status"] == "success"]

    def some_boxes(self):
        corners = [(self.rng.randrange(8, 20), self.rng.randrange(20)) for _ in range(2)]
        return {(x, y, x + 8, y + 8) for x, y in corners[: self.rng.randrange(3)]}

    # What happens to the files.

    def write(self, name, number, caption):
        (self.source / name).parent.mkdir(parents=True, exist_ok=True)
        (self.source / f"{name}.jpg").write_bytes(PHOTOS[number])
        (self.source / f"{name}.txt").write_text(caption)
        self.files[name] = number, caption

    def some_name(self):
        return f"{self.rng.choice('abc')}/{self.rng.randrange(12)}"

    def some_file(self):
        return self.rng.choice(sorted(self.files))

    def add(self):
        self.write(self.some_name(), self.rng.randrange(50), f"caption {self.rng.random()}")

    def copy(self):
        self.write(self.some_name(), self.files[self.some_file()][0], "a copy")

    def bring_back(self):
        if self.reviews:
            self.write(self.some_name(), self.rng.choice(sorted(self.reviews))[0], "it is back")

    def delete(self):
        if len(self.files) > 6:
            self.remove(self.some_file())

    def remove(self, name):
        for suffix in ("jpg", "txt"):
            (self.source / f"{name}.{suffix}").unlink()
        return self.files.pop(name)

    def rename(self):
        self.write(self.some_name(), *self.remove(self.some_file()))

    def swap(self):
        first, second = self.some_file(), self.some_file()
        contents = self.files[first], self.files[second]
        self.write(first, *contents[1])
        self.write(second, *contents[0])

    def retouch(self):
        name = self.some_file()
        self.write(name, self.rng.randrange(50), self.files[name][1])

    def recaption(self):
        name = self.some_file()
        self.write(name, self.files[name][0], f"better {self.rng.random()}")

    # What the user runs.

    def annotate(self, given=None, due=()):
        SEEN.clear()
        known = {number for number, _ in self.annotated.values()}
        out = next(self.names) if given else self.dataset
        icd.annotate(given or self.source, out, self.recipe())
        assert not [seen for seen in SEEN if seen[1] in known and seen[0] not in due]
        self.annotated = dict(self.files)
        self.check(out)

    def annotate_anew(self):
        self.annotate(self.dataset)

    def add_detector(self):
        due = {"text"} - set(self.concepts)
        self.concepts = ["watermark", "text"]
        self.annotate(self.dataset, due)

    def correct(self):
        row, concept = self.rng.choice(self.rows()), self.rng.choice(self.concepts)
        boxes = self.reviews[NUMBERS[row["checksum"]], concept] = self.some_boxes()
        review = Review([concept], [(concept, box) for box in boxes])
        write_corrected(self.dataset, out := next(self.names), {row["key"]: review})
        self.check(out)

    def tune(self):
        self.threshold = self.rng.choice([0.1, 0.5, 0.7, 0.95])
        icd.caption(self.dataset, out := next(self.names), threshold=self.threshold)
        self.check(out)

    def mix(self):
        options = {"concepts": "watermark", "share": 0.7, "test": self.rng.choice([None, 1])}
        try:
            icd.mix(self.dataset, out := next(self.names), **options)
        except icd.IcdError as error:
            assert "make at most" in str(error) or "more than" in str(error)
        else:
            self.splits, self.mixed = {}, True
            self.check(out)

    def export(self):
        self.annotate()
        icd.export(self.dataset, out := next(self.names))
        files = {path.name: PHOTOS.index(path.read_bytes()) for path in out.rglob("*.jpg")}
        exported = {name: (files[name], labels) for name, labels in read_coco(out).items()}
        for number, labels in exported.values():
            assert set(labels) == {(c, b) for c in self.concepts for b in self.expected(number, c)}
        self.exports.append((exported, self.concepts))

    def import_labels(self):
        """Of any earlier export, a view of one concept that a tool has renamed."""
        if not self.exports:
            self.export()
        exported, concepts = self.rng.choice(self.exports)
        concept, renamer = self.rng.choice(concepts), self.rng.choice(RENAMERS)
        names = {number: name for name, (number, _) in exported.items()}
        edits = {n: self.some_boxes() for n in self.rng.sample(sorted(names), min(3, len(names)))}
        boxes = {
            renamer.format(names[number].removesuffix(".jpg")): [(concept, box) for box in edit]
            for number, edit in edits.items()
        }
        file = write_coco(self.root / "labels.json", boxes, [concept])
        present = edits.keys() & {NUMBERS[row["checksum"]] for row in self.rows()}
        out = next(self.names)
        if not present:
            with pytest.raises(icd.IcdError, match="not in the dataset"):
                icd.caption(self.dataset, out, labels=file)
            return
        icd.caption(self.dataset, out, labels=file, all_reviewed=True)
        self.reviews |= {(number, concept): edits[number] for number in present}
        self.check(out)

    def build(self):
        self.annotate()
        icd.build(self.dataset, out := next(self.names), self.recipe() | {"size": 16})
        built = [row for row in rows_of(out) if row["status"] == "success"]
        assert len(built) == len(self.rows())
        for row in built:
            number = self.files[row["source"].removesuffix(".jpg")][0]
            assert row["split"] == self.splits[number]
            for concept in (c for c in self.concepts if (number, c) in self.reviews):
                # The middle 32 pixels of 40, at half the size.
                moved = [((x - 4) / 2, y / 2) for x, y, *_ in sorted(self.reviews[number, concept])]
                found = [box[:2] for box in labels_of(row, concept, 0)]
                assert bool(found) == bool(moved)
                for corner in moved:
                    assert any(corner == pytest.approx(other, abs=0.5) for other in found)

    def check(self, dataset):
        self.dataset, everything = dataset, rows_of(dataset)
        stored = {
            row["source"].removesuffix(".jpg"): (NUMBERS[row["checksum"]], row["caption"])
            for row in everything
        }
        assert (stored, len(everything)) == (self.annotated, len(self.annotated))
        assert len({row["key"] for row in everything}) == len(everything)
        assert self.mixed or len(self.rows()) == len(everything)
        before, self.splits = self.splits, {}
        for row in self.rows():
            number = NUMBERS[row["checksum"]]
            assert self.keys.setdefault(row["key"], number) == number
            assert self.splits.setdefault(number, row["split"]) == row["split"]
            assert before.get(number, row["split"]) == row["split"]
            for concept in self.concepts:
                boxes = self.expected(number, concept)
                assert labels_of(row, concept, self.threshold) == boxes
                assert (f"{concept}<l" in row["prompt"]) == bool(boxes)
                assert (concept in row["reviewed"]) == ((number, concept) in self.reviews)


EDITS = ["add", "add", "copy", "bring_back", "delete", "rename", "swap", "retouch", "recaption"]
COMMANDS = [
    *("annotate", "annotate", "annotate_anew", "add_detector", "correct", "correct"),
    *("tune", "mix", "export", "import_labels", "import_labels", "build"),
]


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize("seed", range(8))
def test_no_label_is_lost_or_misplaced(tmp_path, seed):
    weeks = Weeks(tmp_path, seed)
    for _ in range(20):
        for step in [
            *weeks.rng.choices(EDITS, k=weeks.rng.randrange(4)),
            weeks.rng.choice(COMMANDS),
        ]:
            print(step)
            getattr(weeks, step)()
    assert weeks.reviews
    assert icd.verify(weeks.dataset).ok

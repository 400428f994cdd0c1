"""What `icd annotate` costs after 100 images are added to a large folder, against its first run."""

import argparse
import resource
import tempfile
from pathlib import Path

from harness import DATA, ICD, seconds, verdict

from icd_pipeline.data.samples import read_samples
from icd_pipeline.data.shards.manifest import read_manifest

ADDED, TARGET = 100, 0.05
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--images", type=int, default=100_000)
parser.add_argument(
    "--extrapolate-from",
    type=int,
    metavar="N",
    help="time the first run on N images; the large folder is then annotated with no detector",
)
options = parser.parse_args()
photos = [sample for sample in read_samples(DATA / "photos-small") if sample.image]


def write_photos(folder, numbers):
    """A comment segment makes each copy of a photo an image of its own."""
    folder.mkdir(parents=True)
    for number in numbers:
        photo = photos[number % len(photos)]
        comment = b"\xff\xfe\x00\x0b%09d" % number
        (folder / f"{number:07d}.jpg").write_bytes(photo.image[:2] + comment + photo.image[2:])
        (folder / f"{number:07d}.txt").write_text(photo.caption)


def annotate(*words):
    """Seconds on the clock, and of the processors."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    wall = seconds([*ICD, "annotate", *words])
    return wall, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def first_run(scratch):
    if not (few := options.extrapolate_from):
        return annotate(scratch / "photos", scratch / "labels")
    write_photos(scratch / "few", range(few))
    write_photos(scratch / "one", range(1))
    start_up = annotate(scratch / "one", scratch / "one-labels")
    times = annotate(scratch / "few", scratch / "few-labels")
    annotate(scratch / "photos", scratch / "labels", "--set", "detectors=[]")
    # So that the update runs the default detector on the new images.
    manifest = read_manifest(scratch / "labels")
    manifest.runs = read_manifest(scratch / "few-labels").runs
    manifest.save(scratch / "labels")
    return [
        (time - fixed) * options.images / few for time, fixed in zip(times, start_up, strict=True)
    ]


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    write_photos(scratch / "photos/2024", range(options.images))
    first = first_run(scratch)
    write_photos(scratch / "photos/2023", range(options.images, options.images + ADDED))
    update = annotate(scratch / "photos", scratch / "labels")
    assert read_manifest(scratch / "labels").counts.samples == options.images + ADDED
    for clock, whole, part in zip(("wall", "processor"), first, update, strict=True):
        how = " (extrapolated)" if options.extrapolate_from else ""
        print(
            f"{clock} time: first run {whole:.0f} s{how}, update {part:.1f} s, {part / whole:.1%}; "
            f"target under {TARGET:.0%}: {verdict(part < TARGET * whole)}"
        )

"""Aspect-ratio buckets: a few sizes of about one area, so that a batch's images stack."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from icd_pipeline.core.geometry import Size

RATIOS = (4 / 3, 3 / 2, 16 / 9, 2)


def bucket_sizes(base: Size, multiple: int) -> list[Size]:
    """`base`, and wider and taller sizes whose sides are multiples and whose area is no larger."""
    area = base[0] * base[1]
    sizes = {base}
    for ratio in RATIOS:
        short = round(math.sqrt(area / ratio) / multiple) * multiple
        long = area // max(short, 1) // multiple * multiple
        if 0 < short < long:
            sizes |= {(long, short), (short, long)}
    return sorted(sizes)


def assign_buckets(images: Sequence[Size], sizes: Iterable[Size], at_least: int) -> list[Size]:
    """Each image's nearest size. A bucket that could not fill one batch joins its neighbours."""
    kept = list(sizes)
    shapes = Counter(images)
    while True:
        nearest = {shape: _nearest(shape, kept) for shape in shapes}
        members: Counter[Size] = Counter()
        for shape, count in shapes.items():
            members[nearest[shape]] += count
        smallest = min(members, key=lambda size: (members[size], -abs(size[0] - size[1]), size))
        if members[smallest] >= at_least or len(members) == 1:
            return [nearest[image] for image in images]
        kept = [size for size in members if size != smallest]


def _nearest(image: Size, sizes: list[Size]) -> Size:
    return min(sizes, key=lambda size: abs(math.log(size[0] * image[1] / (size[1] * image[0]))))

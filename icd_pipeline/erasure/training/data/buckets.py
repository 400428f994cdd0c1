"""Aspect-ratio buckets: a few sizes of about one area, so that a batch's images stack."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from icd_pipeline.core.geometry import Size

RATIOS = (4 / 3, 3 / 2, 16 / 9, 2)
UNNOTICED_ZOOM = 1.15  # an image that is enlarged by more teaches the model blur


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


def ladder(base: Size, multiple: int) -> list[Size]:
    """`base`, and ever smaller sizes of its shape: 1024, 768, 512, 384, 256 and so on."""
    sizes = [base]
    for halvings in range(max(base).bit_length()):
        for share in (0.75, 0.5):
            width, height = (
                int(side * share / 2**halvings) // multiple * multiple for side in base
            )
            if width and height and (width, height) not in sizes:
                sizes.append((width, height))
    return sizes


def is_enlarged(image: Size, size: Size) -> bool:
    return max(size[0] / image[0], size[1] / image[1]) > UNNOTICED_ZOOM


def assign_sharp_buckets(
    images: Sequence[Size], rungs: Sequence[Sequence[Size]], at_least: int
) -> list[Size]:
    """`assign_buckets`, each image on the first of the `rungs` that does not enlarge it."""
    assigned: dict[int, Size] = {}
    for sizes in rungs:
        waiting = [number for number in range(len(images)) if number not in assigned]
        is_last = sizes is rungs[-1]
        shapes = {images[number] for number in waiting}
        fitting = {shape for shape in shapes if not is_enlarged(shape, _nearest(shape, sizes))}
        numbers = [number for number in waiting if is_last or images[number] in fitting]
        if not numbers:
            continue
        buckets = assign_buckets([images[number] for number in numbers], sizes, at_least)
        for number, size in zip(numbers, buckets, strict=True):
            image = images[number]
            # A small bucket is not joined to a neighbour whose shape would enlarge the image.
            keeps_own = not is_last and is_enlarged(image, size)
            assigned[number] = _nearest(image, sizes) if keeps_own else size
    return [assigned[number] for number in range(len(images))]


def _nearest(image: Size, sizes: Sequence[Size]) -> Size:
    return min(sizes, key=lambda size: abs(math.log(size[0] * image[1] / (size[1] * image[0]))))

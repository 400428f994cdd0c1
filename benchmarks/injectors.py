"""CPU time to draw one mark at 512 px, while the glyph cache fills and once it is warm.

python benchmarks/injectors.py [FOLDER OF JPEGS]
"""

import subprocess
import sys
import time
from pathlib import Path
from random import Random

import cv2

from icd_pipeline.core import images
from icd_pipeline.core.geometry import crop_view
from icd_pipeline.inject import parse_injector

TARGET_MS = 0.4
STRETCHES = range(200), range(200, 2000), range(2000, 4000)


def measure(folder: str, kind: str) -> None:
    cv2.setNumThreads(1)
    decoded = (images.decode(path.read_bytes()) for path in sorted(Path(folder).glob("*.jpg"))[:32])
    photos = [images.render(pixels, crop_view(size, (512, 512))) for pixels, size in decoded]
    injector, figures = parse_injector(kind, {}), []
    for seeds in STRETCHES:
        spent = 0.0
        for seed in seeds:
            photo, rng = photos[seed % len(photos)].copy(), Random(seed)
            start = time.process_time()
            injector.draw(photo, rng, [])
            spent += time.process_time() - start
        figures.append(f"marks {seeds.start}-{seeds.stop}: {1000 * spent / len(seeds):.2f} ms")
    print(f"{kind:10}", *figures, f"target {TARGET_MS} ms", sep="   ")


if __name__ == "__main__":
    folder, *kind = sys.argv[1:] or ["../shared/data/photos-flickr/images"]
    if kind:
        measure(folder, *kind)
    else:
        for name in ("qr", "watermark", "text"):  # a process each, so that each starts cold
            subprocess.run([sys.executable, __file__, folder, name], check=True)

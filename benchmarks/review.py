"""How soon `icd review` opens a million annotations in Chromium, and how fast it then is.

python benchmarks/review.py [SAMPLES [FOLDER OF JPEGS]]

The rows are report.py's. Each sample has its own address, so the browser has no image cached.
"""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from harness import DATA, ICD, verdict
from playwright.sync_api import Page, sync_playwright
from report import write_dataset

TARGET_OPEN, TARGET_NEXT = 3, 0.1
STEPS = 100  # across four pages
PACE = 0.3  # seconds that a quick reviewer looks at an image

PICTURES_SHOWN = """() => {
  const images = [...document.querySelectorAll("#cards[aria-busy=false] img")];
  return images.length && images.every((image) => image.complete && image.naturalWidth);
}"""
# From the key to the frame after the one in which the next image is decoded.
ACCEPT = """async () => {
  const viewer = document.getElementById("viewer");
  const [before, start] = [viewer.dataset.key, performance.now()];
  document.dispatchEvent(new KeyboardEvent("keydown", { key: "a" }));
  while (viewer.dataset.key === before) await new Promise(requestAnimationFrame);
  await viewer.querySelector("img").decode();
  await new Promise(requestAnimationFrame);
  return (performance.now() - start) / 1000;
}"""


def cpu_seconds(less: Collection[psutil.Process] = ()) -> float:
    """Of the server and the browser together. On a busy machine it says more than the clock."""
    total = 0.0
    for process in set(psutil.Process().children(recursive=True)).difference(less):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def search(page: Page, words: str) -> None:
    page.fill("[name=words]", words)
    page.wait_for_selector("#cards[aria-busy=false]", state="attached")


def measure(page: Page, dataset: Path, out: Path) -> None:
    start, cpu = time.perf_counter(), cpu_seconds()
    command = [*ICD, "review", dataset, out, "--no-browser"]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as server:
        try:
            page.goto(re.search(r"http://\S+", server.stderr.readline())[0])
            page.wait_for_function(PICTURES_SHOWN)
            opened = time.perf_counter() - start
            met = verdict(opened <= TARGET_OPEN)
            print(f"first page with its pictures: {opened:.1f} s (target {TARGET_OPEN}: {met})")
            print(f"  CPU until then, reading on included: {cpu_seconds() - cpu:.1f} s")
            page.wait_for_selector("#host-filter")
            print(f"every row read and sorted: {time.perf_counter() - start:.1f} s")
            print(f"a search: {timed(lambda: search(page, 'dog')):.2f} s")
            search(page, "")

            page.locator(".frame").first.click()
            writers = partial(psutil.Process(server.pid).children, recursive=True)
            steps, cpu = [], cpu_seconds(less=writers())
            for _ in range(STEPS):
                time.sleep(PACE)
                steps.append(page.evaluate(ACCEPT))
            slow = statistics.quantiles(steps, n=20)[-1]
            print(
                f"accept, and see the next image: median {1000 * statistics.median(steps):.0f} ms, "
                f"95% within {1000 * slow:.0f} ms, worst {1000 * max(steps):.0f} ms "
                f"(target {1000 * TARGET_NEXT:.0f}: {verdict(slow <= TARGET_NEXT)})"
            )
            step_cpu = (cpu_seconds(less=writers()) - cpu) / STEPS
            print(f"  CPU for each, less the writing of OUT: {1000 * step_cpu:.0f} ms")
            memory = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
            print(f"the server's memory, less mapped files: {int(memory[1]) / 1024:.0f} MiB")
        finally:
            server.terminate()
        print(f"ending, with OUT written: {timed(server.communicate):.1f} s")
    print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


def main(samples: str = "1000000", photos: str | Path = DATA / "photos-flickr/images") -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_dataset(Path(folder, "labels"), int(samples), Path(photos))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(300_000)
        measure(page, Path(folder, "labels"), Path(folder, "reviewed"))


if __name__ == "__main__":
    main(*sys.argv[1:])

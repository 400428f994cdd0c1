import logging
from typing import Annotated

from pydantic import BaseModel
from typer import Option

from icd_pipeline.commands.build import build
from icd_pipeline.commands.generate import generate
from icd_pipeline.commands.options import Location, argument
from icd_pipeline.commands.report import report
from icd_pipeline.commands.train import train
from icd_pipeline.data.scenes import write_scenes
from icd_pipeline.system.output import claim, local_folder

SCENES = 400
log = logging.getLogger(__name__)


class DemoSummary(BaseModel):
    scenes: str
    dataset: str
    model: str
    images: str
    report: str
    samples: int
    steps: int

    def __str__(self) -> str:
        return (
            "Done. Where to look:\n"
            f"  {self.scenes}  the drawn scenes\n"
            f"  {self.dataset}  {self.samples} samples with marks, boxes and prompts\n"
            f"  {self.model}  a tiny model after {self.steps} steps, which diffusers loads\n"
            f"  {self.images}  what it draws; after so few steps, rough shapes and colours\n"
            f"Open the report in a browser first:\n  {self.report}"
        )


def demo(
    out: Annotated[Location, argument("OUT", "a new folder")] = "icd-demo",
    *,
    steps: Annotated[int, Option(help="training steps")] = 150,
) -> DemoSummary:
    """Draw scenes, build a dataset, train a tiny model on it, and sample from that.

    Returns where in `out` each result lies. The same call resumes.

    Example: icd demo my-demo --steps 50
    """
    folder = local_folder(out).resolve()
    scenes, dataset, model, images = (folder / n for n in ("scenes", "dataset", "model", "images"))
    with claim(folder, marker="scenes/00000.jpg"):
        log.info("1/4 Drawing %d captioned scenes", SCENES)
        write_scenes(scenes, SCENES, side=256)
        log.info("2/4 icd build: injecting marks, detecting them, writing shards")
        built = build(scenes, dataset, "demo")
        log.info("%s", built)
        page = report(dataset)
        log.info("3/4 icd train: a tiny model from nothing, with the QR codes painted over")
        train(dataset, model, "scratch", overrides={"train.steps": steps}, concepts=["qr"])
        log.info("4/4 icd generate: sampling the held-out captions")
        generate(model, images, prompts=dataset, count=8)
    return DemoSummary(
        scenes=str(scenes),
        dataset=str(dataset),
        model=str(model),
        images=str(images),
        report=str(page.path),
        samples=built.samples,
        steps=steps,
    )

"""Run under the released code, in a folder with photos/ and model/: stores one of everything."""

import json
import shutil
import sys
from pathlib import Path

from icd_pipeline.training import checkpoint

import icd_pipeline as icd

settings = json.loads(sys.argv[1])

icd.build("photos", "built", "icd-qr", overrides=settings["build"], workers=1)
icd.annotate("built", "annotated", overrides={"shard_size": 8}, workers=1)
icd.export("annotated", "coco")
shutil.copy(Path(icd.__file__).parent / "detectors/bundled.onnx", "fitted.onnx")
icd.annotate("built", "by-fitted", overrides={"detectors": ["fitted.onnx"]}, workers=1)

save = checkpoint.save


def save_and_stop(*arguments):
    save(*arguments)
    raise KeyboardInterrupt


for name, overrides in settings["runs"].items():
    checkpoint.save = save
    icd.train("built", f"{name}-finished", "model", overrides=overrides)
    icd.generate(f"{name}-finished", f"{name}-images", prompt="a house")
    checkpoint.save = save_and_stop
    try:
        icd.train("built", f"{name}-stopped", "model", overrides=overrides)
    except KeyboardInterrupt:
        continue
    raise SystemExit("the run saved no checkpoint")

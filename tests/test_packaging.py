"""What users install: it holds every file, under one name, and runs away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INSIDE = ("detectors", "recipes", "data_cards")


def test_an_installed_wheel_runs_the_demo_offline(tmp_path):
    copy, site = tmp_path / "checkout", tmp_path / "site"
    litter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "icd-demo")
    shutil.copytree(ROOT, copy, symlinks=True, ignore=litter)
    wanted = {
        path.relative_to(copy) for path in (copy / "icd_pipeline").rglob("*") if path.is_file()
    }
    for name in INSIDE:
        wanted |= {"icd_pipeline" / path.relative_to(copy) for path in (copy / name).rglob("*")}
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", site, copy], check=True)
    shutil.rmtree(copy)
    assert {path.relative_to(site) for path in site.rglob("*")} >= wanted
    assert {path.name for path in site.iterdir() if "-" not in path.name} == {"icd_pipeline", "bin"}

    environment = os.environ | {
        "PYTHONPATH": str(site),
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path),
    }
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
    where = "import icd_pipeline.detectors as d; print(d.__file__)"
    assert str(site) in subprocess.run([sys.executable, "-c", where], **options).stdout
    done = subprocess.run([site / "bin/icd", "demo", "--steps", "3", "--json"], **options)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert Path(summary["report"]).stat().st_size > 10_000
    assert len(list(Path(summary["images"]).glob("*.png"))) == 8
    assert (Path(summary["model"]) / "model_index.json").is_file()

import ast
import io
import pkgutil
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
import qrcode
from PIL import Image

import icd_pipeline as icd
from icd_pipeline.commands import COMMANDS
from support.files import rows_of, samples, write_files

ZXING = {"detectors": ["zxing"]}


def python(code, folder, from_file):
    """Without a file, classes have no source to be found by, as in a notebook."""
    (folder / "script.py").write_text(code)
    words = ["script.py"] if from_file else ["-c", code]
    done = subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_is_a_function_that_no_module_hides(name):
    if name in {module.name for module in pkgutil.iter_modules(icd.__path__)}:
        __import__(f"icd_pipeline.{name}")
    assert getattr(icd, name).__module__ == f"icd_pipeline.commands.{name}"


def test_type_checkers_see_the_names_that_exist():
    tree = ast.parse(Path(icd.__file__).read_text())
    block = next(node for node in tree.body if isinstance(node, ast.If))
    typed = {name.name: line.module for line in block.body for name in line.names}
    assert typed == {name: f"icd_pipeline.{home}" for name, home in icd._HOMES.items()}
    assert set(icd.__all__) == {*typed, "IcdError"} == set(dir(icd))
    with pytest.raises(AttributeError):
        icd.bulid  # noqa: B018


@pytest.mark.parametrize("from_file", [True, False])
def test_a_script_plugs_in_its_own_classes_and_loads_no_torch(tmp_path, from_file):
    write_files(tmp_path / "photos", samples(4))
    python(
        """
import sys
import icd_pipeline as icd
assert "numpy" not in sys.modules

class Bar(icd.Injector):
    kind: str = "bar"
    def draw(self, image, rng, taken):
        image[:8] = 255
        return [(0, 0, image.shape[1], 8)]

class White(icd.Detector):
    name: str = "white"
    level: int = 250
    def concepts(self):
        return ["bar"]
    def detect(self, images, floor):
        bar = icd.Finding("bar", 0.75, (0, 0, 32, 8))
        return [[bar] if image[:4].mean() > self.level else [] for image in images]

recipe = icd.Recipe(size=32, inject={"bar": Bar(share=1)}, detectors=[White(level=240)])
icd.build("photos", "out", recipe, overrides={"shard_size": 2}, workers=2)
assert icd.load_recipe("icd-qr").size and "icd-qr" in icd.recipes().recipes
assert "torch" not in sys.modules
""",
        tmp_path,
        from_file,
    )
    found = {"concept": "bar", "detector": "white", "confidence": 0.75, "box": [0, 0, 32, 8]}
    assert [row["detections"] for row in rows_of(tmp_path / "out")] == [[found]] * 4
    # Those classes are gone with the script, and the dataset does not need them.
    assert icd.export(tmp_path / "out", format="yolo").boxes == 4


def with_code():
    image = Image.new("RGB", (320, 160), "white")
    image.paste(qrcode.make("hello", box_size=3, border=0).convert("RGB"), (245, 10))
    return image


def reopened(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return Image.open(buffer)


def test_one_image_in_any_form_gives_what_annotate_stores(tmp_path):
    image, turned = with_code(), Image.Exif()
    turned[274] = 6
    (tmp_path / "photos").mkdir()
    image.save(tmp_path / "photos/a.png")
    icd.annotate(tmp_path / "photos", tmp_path / "out", ZXING, workers=1)
    (row,) = rows_of(tmp_path / "out")
    grey = np.array(image.convert("L"))
    ink_alone = Image.new("RGBA", image.size)
    ink_alone.putalpha(Image.fromarray(255 - grey))
    for form in (
        image,
        image.convert("1"),
        image.convert("P"),
        image.convert("CMYK"),
        ink_alone,
        Image.fromarray(np.where(grey, 60_000, 5_000).astype(np.uint16)),
        reopened(image.rotate(90, expand=True), "PNG", exif=turned),
        tmp_path / "photos/a.png",
        (tmp_path / "photos/a.png").read_bytes(),
    ):
        found = icd.annotate_image(form, "a wall", ZXING)
        assert (found.size, found.detections) == ((320, 160), row["detections"])
        assert found.prompt == f"a wall, {row['prompt']}"
        assert found.cells == {"qr": [6, 7, 14, 15, 22, 23, 30, 31]}
        assert np.allclose(found.boxes["qr"], [[245, 10, 308, 73]], atol=2)


def test_models_stay_loaded_between_calls():
    loads = []

    class Slow(icd.Detector):
        name: str = "slow"
        width: int = 1

        @cached_property
        def model(self):
            loads.append(self.width)
            return [icd.Finding("spot", 1, (0, 0, self.width, 1))]

        def concepts(self):
            return ["spot"]

        def detect(self, images, floor):
            return [self.model for _ in images]

    for width in (1, 2, 1, 2):
        found = icd.annotate_image(
            Image.new("L", (8, 8)), recipe={"detectors": [Slow(width=width)]}
        )
        assert found.boxes == {"spot": [[0, 0, width, 1]]}
    assert loads == [1, 2]


@pytest.mark.parametrize("image", [b"no image", "missing.jpg", np.zeros((4, 4)), None])
def test_what_is_no_image_is_an_error(image):
    with pytest.raises(icd.IcdError, match="image"):
        icd.annotate_image(image, recipe=ZXING)

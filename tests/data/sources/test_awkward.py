"""Every case of ../shared/awkward, through both commands."""

import io
import json

import pytest
from PIL import Image

import icd_pipeline as icd
from support import SHARED
from support.files import members_of, rows_of

EXPECTED = SHARED / "awkward/expected.json"
CASES = json.loads(EXPECTED.read_text()) if EXPECTED.exists() else [{"name": "absent"}]
WHOLE = {"resize": "keep_ratio", "size": 512}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
@pytest.mark.parametrize("command", [icd.build, icd.annotate])
def test_case(shared, tmp_path, case, command):
    source = f"{shared}/awkward/{case['source']}"
    if "error" in case:
        with pytest.raises(icd.IcdError) as caught:
            command(source, tmp_path, WHOLE)
        assert any(word in str(caught.value) for word in case["error"])
        return
    summary = command(source, tmp_path, WHOLE)
    rows = [row for row in rows_of(tmp_path) if row["status"] == "success"]
    assert sorted(row["caption"].strip() for row in rows) == case["captions"]
    assert sum(summary.skipped.values()) == len(rows_of(tmp_path)) - len(rows) == case["skipped"]
    assert len({row["key"] for row in rows}) == len(rows)
    stored = members_of(tmp_path)
    for row in rows:
        if size := case.get("sizes", {}).get(row["caption"].strip()):
            assert [row["width"], row["height"]] == size
        if command is icd.build and (corner := case.get("corners", {}).get(row["caption"])):
            image = Image.open(io.BytesIO(stored[row["key"] + ".jpg"]))
            assert image.getpixel((4, 4)) == pytest.approx(corner, abs=12)

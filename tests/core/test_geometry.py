"""Cells, prompts and weights against a reference that paints pixels and looks at them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icd_pipeline.core.captions import CaptionSettings, caption_row, escape_location_tokens
from icd_pipeline.core.geometry import (
    Grid,
    View,
    cell_coverage,
    cell_weights,
    covered_cells,
    pixel_box,
    weight_map,
)

grids = st.builds(Grid, st.integers(1, 9), st.integers(1, 9))


def boxes_in(size):
    def span(length):
        return st.lists(st.integers(0, length), min_size=2, max_size=2, unique=True).map(sorted)

    return st.builds(lambda x, y: (x[0], y[0], x[1], y[1]), span(size[0]), span(size[1]))


@st.composite
def scenes(draw):
    size = draw(st.tuples(st.integers(1, 40), st.integers(1, 40)))
    return size, draw(st.lists(boxes_in(size), max_size=4))


def paint(boxes, size):
    mask = np.zeros((size[1], size[0]))
    for x0, y0, x1, y1 in boxes:
        mask[y0:y1, x0:x1] = 1
    return mask


def coverage_of(mask, grid):
    """Split each pixel so finely that cell borders fall between the parts."""
    fine = mask.repeat(grid.rows, 0).repeat(grid.columns, 1)
    height, width = mask.shape
    return fine.reshape(grid.rows, height, grid.columns, width).mean((1, 3)).ravel()


def cells_of(mask, grid):
    return np.flatnonzero(coverage_of(mask, grid)).tolist()


@given(scenes(), grids)
def test_cells_and_coverage_are_those_of_the_painted_pixels(scene, grid):
    size, boxes = scene
    mask = paint(boxes, size)
    assert covered_cells(boxes, size, grid) == cells_of(mask, grid)
    np.testing.assert_allclose(cell_coverage(boxes, size, grid), coverage_of(mask, grid), atol=1e-9)


@given(scenes(), grids, st.data(), st.booleans(), st.sampled_from([(64, 64), (512, 384), (7, 30)]))
def test_cells_follow_a_crop_a_resize_and_a_flip(scene, grid, data, flip, output):
    size, boxes = scene
    x0, y0, x1, y1 = window = data.draw(boxes_in(size))
    mask = paint(boxes, size)[y0:y1, x0:x1]
    moved = [box for box in map(View(window, output, flip).move, boxes) if box]
    assert covered_cells(moved, output, grid) == cells_of(mask[:, ::-1] if flip else mask, grid)


@given(scenes(), grids, st.data())
def test_a_prompt_names_each_concept_with_its_painted_cells(scene, grid, data):
    size, boxes = scene
    codes = data.draw(st.lists(boxes_in(size), max_size=2))
    scores = [data.draw(st.sampled_from([0.1, 0.4999, 0.5, 0.9])) for _ in boxes]
    row = {
        "caption": "a dog",
        "width": size[0],
        "height": size[1],
        "injected": [{"concept": "qr", "box": box} for box in codes],
        "detections": [
            {"concept": "watermark", "confidence": score, "box": box}
            for score, box in zip(scores, boxes, strict=True)
        ],
    }
    caption_row(row, CaptionSettings(grid=grid))
    sure = [box for score, box in zip(scores, boxes, strict=True) if score >= 0.5]
    parts = [
        name + "".join(f"<l{cell}>" for cell in cells_of(paint(found, size), grid))
        for name, found in (("QR code", codes), ("watermark", sure))
        if found
    ]
    assert row["prompt"] == ("a dog, " + " ".join(parts) if parts else "a dog")


@given(scenes(), grids, st.floats(0.1, 10), st.tuples(st.integers(1, 20), st.integers(1, 20)))
def test_weights_are_the_papers_formula_on_every_pixel(scene, grid, alpha, latent):
    size, boxes = scene
    inside = coverage_of(paint(boxes, size), grid) > 0
    total, covered = grid.cells, inside.sum()
    expected = np.where(inside, total, alpha * total) / (covered + alpha * (total - covered))
    weights = cell_weights(covered_cells(boxes, size, grid), grid, 1 / alpha)
    np.testing.assert_allclose(weights.ravel(), expected, rtol=1e-5)
    fine = expected.reshape(grid).repeat(latent[1], 0).repeat(latent[0], 1)
    by_pixel = fine.reshape(latent[1], grid.rows, latent[0], grid.columns).mean((1, 3))
    np.testing.assert_allclose(weight_map(weights, latent), by_pixel, rtol=1e-5)


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        ((1.4, 1.6, 8.5, 9.7), (1, 2, 8, 10)),
        ((-5, -5, 50, 50), (0, 0, 10, 10)),
        ((9.8, 3.1, 9.9, 3.2), (9, 3, 10, 4)),
        ((10, 0, 12, 5), None),
        ((5, 5, 2, 8), None),
        ((float("nan"), 0, 5, 5), None),
    ],
)
def test_stored_boxes_are_whole_pixels_inside_the_image(box, expected):
    assert pixel_box(box, (10, 10)) == expected


def test_a_captions_own_location_token_is_not_one():
    assert (
        escape_location_tokens("size <l12> or <L3>, <label>") == "size < l12 > or < L3 >, <label>"
    )

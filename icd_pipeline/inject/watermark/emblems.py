"""The pictures in logos: icons, monograms, badges and abstract figures, each in two inks."""

# ruff: noqa: SIM905 (as list literals, the word lists would take a line a word)

import math
from random import Random

import cv2
import numpy as np
from fonticon_fa6 import FA6S

from icd_pipeline.core.images import rescale, resize, size_of
from icd_pipeline.inject.drawing.lettering import set_line
from icd_pipeline.inject.drawing.overlay import Mask
from icd_pipeline.inject.drawing.shapes import dilated, plate
from icd_pipeline.inject.fonts import ICONS, Face

Art = np.ndarray  # 2 × height × width, uint8: where the main ink goes, and where the accent goes

APP_ICONS = """camera camera_retro music play circle_play video comment comments comment_dots heart
bolt eye fire paper_plane star user circle_user tv film paw bell""".split()
_LOGO_ICONS = (
    APP_ICONS
    + """house house_chimney building city key location_dot globe earth_europe crown gem leaf tree
seedling feather mountain mountain_sun sun moon cloud water anchor compass plane rocket car
truck_fast motorcycle cart_shopping bag_shopping basket_shopping store tag tags gift utensils
mug_hot wine_glass lemon apple_whole pepper_hot fish cat dog horse_head crow dragon spa fan atom
cube cubes layer_group shapes infinity shield_halved award trophy medal certificate image images
palette paintbrush pen_nib scissors wrench gear hammer lightbulb magnifying_glass book_open
graduation_cap newspaper microphone headphones gamepad futbol chess_knight puzzle_piece check
circle_check copyright snowflake droplet wifi signal chart_line handshake
hand_peace clover dove""".split()
)
_BADGE_ICONS = "shield certificate location_pin comment heart diamond bookmark cloud star".split()
_SUBPIXEL_BITS = 4


def emblem(rng: Random, side: int, initials: str, face: Face) -> Art:
    """Any kind of emblem, about `side` pixels high."""
    kind = rng.random()
    if kind < 0.3:
        return _abstract(rng, side)
    if kind < 0.55:
        return _inked(icon(rng.choice(_LOGO_ICONS), side), rng)
    if rng.random() < 0.5:
        motif = icon(rng.choice(_LOGO_ICONS), side * 0.6)
    else:
        motif = set_line((initials, face), em=side * 0.75).mask
    return badge(rng, motif, side)


def icon(name: str, side: float) -> Mask:
    """The Font Awesome icon of that name, about `side` pixels high."""
    return set_line((getattr(FA6S, name)[-1], ICONS), em=side).mask


def badge(rng: Random, motif: Mask, side: int) -> Art:
    """The motif inside a ring or frame, or on a solid shape, or cut out of one."""
    roundness = rng.choice((1, 1, 1, 0.5, 0.5, 0))
    shape = plate((side, side), roundness)
    kind = rng.random()
    if kind < 0.25 and side > 8:
        rim = max(1, round(side * rng.uniform(0.03, 0.1)))
        shape[rim:-rim, rim:-rim] &= ~plate((side - 2 * rim,) * 2, roundness)
        return np.stack([_centred(motif, shape, 0.62), shape])
    if kind > 0.75:
        shape = icon(rng.choice(_BADGE_ICONS), side)
    motif = _centred(motif, shape, 0.5 if kind > 0.75 else 0.66)
    if side >= 16 and rng.random() < 0.6:  # the gap shows it even where both inks are the same
        return np.stack([motif, cv2.subtract(shape, dilated(motif, 1))])
    shape = cv2.subtract(shape, motif)
    return np.stack([np.zeros_like(motif), shape])


def scrawl(rng: Random, side: float) -> Mask:
    """Joined-up loops of a pen, a tall one first, about `side` pixels high."""
    loops = rng.randint(4, 10)
    heights = [1, *(rng.choice((0.2, 0.3, 0.3, 0.8)) * rng.uniform(0.7, 1.2) for _ in range(loops))]
    curls = [rng.uniform(-0.1, 0.25) for _ in heights]
    along = np.linspace(0, loops, 24 * loops)
    height, curl = (np.interp(along, range(loops + 1), values) for values in (heights, curls))
    y = height * (0.8 + np.cos(along * math.tau)) / 1.8
    x = along * rng.uniform(0.16, 0.3) - curl * np.sin(along * math.tau) + y * rng.uniform(0, 0.5)
    points = np.column_stack([x, -y - x * rng.uniform(0, 0.3)])
    if rng.random() < 0.5:  # the pen comes back, to underline it
        points = np.vstack([points, [[rng.uniform(0, 0.5), rng.uniform(0.1, 0.3)]]])
    points = ((points - points.min(0)) * 96 + 8).astype(np.int32)
    mask = np.zeros(points.max(0)[::-1] + 8, np.uint8)
    cv2.polylines(mask, [points], False, (255,), rng.randint(3, 7), cv2.LINE_AA)
    return rescale(mask, side / 112)


def seal(rng: Random, side: int, legend: str, face: Face) -> Art:
    """A rubber stamp: lettering that runs round a ring, with an icon in the middle."""
    canvas = min(max(side, 64), 512)
    outer, inner = 0.48 * canvas, 0.3 * canvas
    line = set_line((f"{legend} · " * max(1, 26 // len(legend)), face), em=canvas * 0.14).mask
    steps = np.arange(canvas, dtype=np.float32) - canvas / 2
    radius, angle = cv2.cartToPolar(*np.meshgrid(-steps, -steps))
    along = angle * np.float32(line.shape[1] / math.tau / 0.985)
    lettering = cv2.remap(line, along, (outer + inner + len(line)) / 2 - radius, cv2.INTER_LINEAR)
    rings = _centred(icon(rng.choice(_LOGO_ICONS), canvas * 0.36), lettering, 0.4)
    for ring in (outer, inner)[: rng.randint(1, 2)]:
        cv2.circle(rings, (canvas // 2,) * 2, round(ring), 255, 1 + canvas // 90, cv2.LINE_AA)
    planes: list[Mask] = [lettering, cv2.subtract(rings, lettering)]
    return np.stack([resize(plane, (side, side)) for plane in planes])


def star(side: int, pinch: float) -> Mask:
    """Four points, joined by sides that curve inwards if `pinch` is over 2."""
    reach = np.abs(np.linspace(-1, 1, 4 * side)) ** (2 / pinch)
    inside = reach + reach[:, None] <= 1
    return resize(inside.astype(np.uint8) * 255, (side, side))


def _inked(mask: Mask, rng: Random) -> Art:
    """In the accent, or with its left part in the main ink."""
    art = np.stack([np.zeros_like(mask), mask])
    if rng.random() < 0.25:
        half = mask.shape[1] // 2
        art[0, :, :half], art[1, :, :half] = mask[:, :half], 0
    return art


def _centred(motif: Mask, on: Mask, most: float) -> Mask:
    """The motif in the middle of a canvas like `on`, filling no more than `most` of its sides."""
    canvas = np.zeros_like(on)
    motif = rescale(motif, min(1, most * len(on) / len(motif), most * on.shape[1] / motif.shape[1]))
    width, height = size_of(motif)
    x, y = (on.shape[1] - width) // 2, (len(on) - height) // 2
    canvas[y : y + height, x : x + width] = motif
    return canvas


def _abstract(rng: Random, side: int) -> Art:
    canvas = max(2 * side, 32) if side < 64 else min(side, 512)
    art = np.zeros((2, canvas, canvas), np.uint8)
    figure = rng.choice((_pinwheel, _pinwheel, _roofs, _bars, _swooshes, _blocks))
    for index, outline in enumerate(figure(rng)):
        corners = (outline + 1) * ((canvas - 1) / 2 * 2**_SUBPIXEL_BITS)
        cv2.fillPoly(art[index % 2], [corners.astype(np.int32)], 255, cv2.LINE_AA, _SUBPIXEL_BITS)
    planes = art[0], cv2.subtract(art[1], art[0])
    x, y, width, height = cv2.boundingRect(art[0] | art[1])
    return np.stack([rescale(p[y : y + height, x : x + width], side / canvas) for p in planes])


# Each figure is a list of polygons, with x and y from -1 to 1.
_HALF_TURN = np.linspace(0, math.pi, 14)


def _spun(outline: np.ndarray, angle: float) -> np.ndarray:
    cos, sin = math.cos(angle), math.sin(angle)
    return outline @ np.array([[cos, sin], [-sin, cos]])


def _pinwheel(rng: Random) -> list[np.ndarray]:
    """Petals, or the blades of an aperture."""
    count, hole = rng.randint(3, 8), rng.uniform(0.1, 0.45)
    if rng.random() < 0.5:
        spine = np.linspace(hole, 1, len(_HALF_TURN))
        swell = np.sin(_HALF_TURN) * rng.uniform(0.8, 1.6) / count
        blade = np.c_[np.r_[spine, spine[::-1]], np.r_[swell, -swell * rng.uniform(-0.2, 1)]]
    else:
        angles = np.array([rng.uniform(0.5, 1.2), 0, 2.7 / count, 5.4 / count])
        blade = np.c_[np.cos(angles), np.sin(angles)] * [[hole], [1], [1], [1]]
    return [_spun(blade, math.tau * index / count) for index in range(count)]


def _roofs(rng: Random) -> list[np.ndarray]:
    rise, thick = rng.uniform(0.5, 0.9), rng.uniform(0.2, 0.4)
    top = [(-1, rise), (0, 0), (1, rise)]
    roof = np.array(top + [(x, y + thick) for x, y in reversed(top)]) - (0, 1)
    angle = rng.choice((0, 0, 0, math.pi / 2, math.pi))
    return [_spun(roof * (1 - 0.2 * i, 1) + (0, 0.65 * i), angle) for i in range(2)]


def _bars(rng: Random) -> list[np.ndarray]:
    edges, slope = np.linspace(-1, 1, rng.randint(4, 6)), rng.uniform(-0.25, 0.25)
    bars = []
    for left in edges[:-1]:
        right, top = left + 0.75 * (edges[1] - edges[0]), rng.uniform(-0.75, 0.2)
        bars.append(np.array([(left, 1), (left, top - slope), (right, top + slope), (right, 1)]))
    return bars


def _swooshes(rng: Random) -> list[np.ndarray]:
    across, up = np.cos(_HALF_TURN), np.sin(_HALF_TURN) * rng.uniform(0.6, 1)
    crescent = np.c_[np.r_[across, across[::-1]], np.r_[up, up * rng.uniform(0.3, 0.7)]]
    count, start = rng.randint(2, 3), rng.uniform(0, math.pi)
    return [_spun(crescent * 0.8 + (0.18, 0), start + math.tau * i / count) for i in range(count)]


def _blocks(rng: Random) -> list[np.ndarray]:
    count, angle = rng.randint(2, 3), rng.choice((0, math.pi / 4))
    square = np.array([(0, 0), (0.85, 0), (0.85, 0.85), (0, 0.85)])
    places = rng.sample([(x, y) for x in range(count) for y in range(count)], 2 * count)
    return [_spun((square + at) * 2 / count - 1, angle) * (0.7 if angle else 1) for at in places]

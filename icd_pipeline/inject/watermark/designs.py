"""What a watermark shows, before it has a finish, a colour or a place."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from string import ascii_uppercase
from typing import Literal

import numpy as np

from icd_pipeline.inject.drawing.lettering import set_line
from icd_pipeline.inject.fonts import FACES, Face, FontKind, pick_face
from icd_pipeline.inject.watermark import names
from icd_pipeline.inject.watermark.emblems import (
    APP_ICONS,
    Art,
    badge,
    emblem,
    icon,
    scrawl,
    seal,
    star,
)
from icd_pipeline.inject.watermark.logo_files import LogoFiles, as_art

UsualStyle = Literal["wordmark", "logo", "icon", "handle", "credit", "signature"]
Style = Literal[UsualStyle, "byline", "account", "initials", "sparkle", "file", "scrawl"]
SMALLEST_EM = 6  # pixels; anything smaller is a smudge
_BRAND_FONTS: list[FontKind] = ["heavy", "heavy", "sans", "sans", "serif"]
_BRAND_FONTS += [*_BRAND_FONTS, "display", "light", "script"]
_PLAIN_FONTS: list[FontKind] = ["sans", "sans", "sans", "heavy", "serif"]
_PLAIN_FONTS += [*_PLAIN_FONTS, "sans", "light", "mono"]


@dataclass
class Designer:
    """Has one method for each `Style`."""

    rng: Random
    owner: names.Brand
    fonts: Sequence[FontKind]
    em: float  # the font size, in pixels
    width: float  # of the room that there is
    low: bool = False  # in a bar, nothing is stacked above the name
    logos: LogoFiles | None = None

    def design(self, style: Style) -> Art:
        return getattr(self, style)()

    def wordmark(self) -> Art:
        if self.rng.random() < 0.08:
            return self._line(self._short(self.rng.choice(names.NOTICES)), self._face(_BRAND_FONTS))
        return self._with_tagline(self._name(), chance=0.25)

    def logo(self) -> Art:
        rng, kind, face = self.rng, self.rng.random(), self._face(_BRAND_FONTS)
        if kind < 0.08 and self.em >= 14 and not self.low:
            legend = f"{self.owner.head}{self.owner.tail} · {rng.choice(names.TAGLINES)}"
            return seal(rng, round(self.em * rng.uniform(2.5, 4)), legend.upper(), face)
        initials = (self.owner.head[0] + self.owner.tail.strip(".")[: rng.randint(0, 1)]).upper()
        if 0.08 <= kind < 0.13 or self._letters < 6:
            return emblem(rng, round(self.em * rng.uniform(1.6, 2.4)), initials, face)
        if kind < 0.42 and not self.low:
            picture = emblem(rng, round(self.em * rng.uniform(1.5, 2.6)), initials, face)
            name = self._with_tagline(self._name(0.75), chance=0.45)
            return joined([picture, name], self.em * 0.15, below=True)
        name = self._with_tagline(self._name(), chance=0.3)
        side = round(max(self.em, name.shape[1]) * rng.uniform(0.95, 1.5))
        parts = [emblem(rng, side, initials, face), name]
        return joined(parts[:: rng.choice((1, 1, 1, 1, 1, -1))], self.em * rng.uniform(0.08, 0.35))

    def icon(self) -> Art:
        rng, side = self.rng, self.em * (1.3 if self.low else self.rng.uniform(1.6, 3))
        if rng.random() < 0.3:
            return self._app_icon(side)
        return emblem(rng, round(side), self.owner.head[0].upper(), self._face(_BRAND_FONTS))

    def handle(self) -> Art:
        rng, kind, em = self.rng, self.rng.random(), self.em
        face = self._face(["sans", "sans", "heavy"])
        handle = self._short(names.handle(rng))
        if kind < 0.2 or self._letters < 8:
            return self._line(handle, face)
        if kind < 0.65 or self.low:
            text = self._line(handle.removeprefix(rng.choice(("@", "", "", ""))), face)
            return joined([self._app_icon(em * rng.uniform(1, 1.5)), text], em * 0.3)
        # A video app's: its icon and name, over the user's handle.
        app = self._line(self.owner.head.title(), self._face(["heavy"]), 1.25)
        picture, align = self._app_icon(em * rng.uniform(1.4, 2)), rng.choice((0, 0.5, 1))
        top = joined([picture, app], em * 0.2, below=rng.random() < 0.3)
        text = self._line(handle if rng.random() < 0.75 else names.serial(rng), face, 0.85)
        return joined([top, text], em * 0.3, below=True, align=align)

    def credit(self) -> Art:
        text = self._short(names.credit(self.rng, self.owner))
        tracking = self.rng.choice((0, 0, 0, 0, 0.08, 0.2))
        return self._line(text, self._face(_PLAIN_FONTS), tracking=tracking)

    def signature(self) -> Art:
        text = self._short(self.rng.choice(("", "", "", "© ")) + names.person(self.rng))
        return self._with_tagline(self._line(text, self._face(["script"]), 1.3), chance=0.55)

    def byline(self) -> Art:
        """An author's name or address in everyday type, at times over a second line."""
        rng = self.rng
        face = self._face([*_PLAIN_FONTS, "serif", "serif", "script", "script", "heavy"])
        first = self._line(self._short(names.byline(rng, self.owner)), face)
        if rng.random() < 0.85 or self.low:
            return first
        second = self._line(self._short(names.credit(rng, self.owner)), face, rng.uniform(0.7, 1))
        return joined([first, second], self.em * 0.2, below=True, align=rng.choice((0, 0.5, 1)))

    def account(self) -> Art:
        """What a Chinese site adds to an upload: its icon or name, and the account's."""
        rng, em, face = self.rng, self.em, self._face(["sans"])
        site = rng.choice((names.chinese(rng, 2, 3), self.owner.head.upper()[:5]))
        user = names.chinese(rng, 2, 7) + rng.choice(("", "", "", self.owner.tail))
        text = rng.choice((f"{site} @{user}", f"@{user}", user, f"{site}/{user}", f"{user}网"))
        art = self._line(text[: max(2, self._letters // 2)], face)
        if rng.random() < 0.5:
            art = joined([self._app_icon(em * rng.uniform(1, 1.7)), art], em * 0.3)
        if rng.random() < 0.35 and not self.low:
            address = self._line(self._short(names.address(rng, self.owner)), face, 0.75)
            art = joined([art, address], em * 0.2, below=True, align=rng.choice((0.5, 1, 1)))
        return art

    def initials(self) -> Art:
        """A few capitals, as a listing service or a channel has, perhaps beside an emblem."""
        rng, face = self.rng, self._face(_BRAND_FONTS)
        letters = "".join(rng.choices(ascii_uppercase, k=rng.randint(2, 5)))
        art = self._line(letters, face, 1.3)[:: rng.choice((1, 1, -1))]
        if rng.random() < 0.3:
            picture = emblem(rng, round(self.em * rng.uniform(1.2, 2)), letters[0], face)
            art = joined([picture, art], self.em * 0.1, below=rng.random() < 0.4 and not self.low)
        return art

    def sparkle(self) -> Art:
        """The star with which image generators sign."""
        side = round(max(self.em * self.rng.uniform(1.3, 2), 2 * SMALLEST_EM))
        return _in_main_ink(star(side, pinch=self.rng.uniform(2.2, 3.4)))

    def scrawl(self) -> Art:
        """An artist's signature, which nobody can read."""
        return _in_main_ink(scrawl(self.rng, max(self.em * 1.8, 2 * SMALLEST_EM)))

    def file(self) -> Art:
        return as_art(self.logo_file(), self.rng)

    def logo_file(self) -> np.ndarray:
        """One of the `logos` in its own colours, as premultiplied RGBA."""
        assert self.logos is not None
        return self.logos.pick(self.rng, self.em * (2 if self.low else self.rng.uniform(2, 3.5)))

    def small_print(self, text: str) -> Art:
        return self._line(text, self._face(["sans"]), 0.65)

    @property
    def _letters(self) -> int:
        """About how many fit across the room."""
        return max(int(self.width / (0.55 * self.em)), 2)

    def _short(self, text: str) -> str:
        """Where there is little room, fewer letters serve better than smaller ones."""
        if len(text) <= self._letters:
            return text
        sign = text[0] if text[0] in "@©" else ""
        shorter = sign + self.owner.domain
        if len(shorter) <= self._letters:
            return shorter
        return (sign + self.owner.head)[: self._letters]

    def _face(self, suited: Sequence[FontKind]) -> Face:
        return pick_face(self.rng, suited, self.fonts)

    def _line(self, text: str, face: Face, scale: float = 1, tracking: float = 0) -> Art:
        em = max(self.em * scale, SMALLEST_EM)
        return _in_main_ink(set_line((text, face), em=em, tracking=tracking).mask)

    def _name(self, scale: float = 1) -> Art:
        rng, face = self.rng, self._face(_BRAND_FONTS)
        case = rng.choice((str.lower, str.lower, str.upper, str.upper, str.title))
        if face in FACES["script"]:  # swash capitals run into each other
            case = str.title
        head, tail = case(self.owner.head), case(self.owner.tail)
        if tail[:1].isalnum() and case is not str.lower and rng.random() < 0.35:
            head += " "
        tail += rng.choice(("®", "™", *[""] * 22))
        if len(head + tail) > self._letters:
            head, tail = head[: self._letters], ""
        second = self._face(["light", "sans"]) if rng.random() < 0.25 else face
        tracking = rng.uniform(0.05, 0.3) if case is str.upper and rng.random() < 0.35 else 0
        em = max(self.em * scale, SMALLEST_EM)
        line = set_line((head, face), (tail, second), em=em, tracking=tracking)
        art = _in_main_ink(line.mask)
        if rng.random() < 0.55:
            part = rng.choice((np.s_[line.last_run :], np.s_[: line.last_run]))
            art[1, :, part], art[0, :, part] = line.mask[:, part], 0
        return art

    def _with_tagline(self, art: Art, chance: float) -> Art:
        rng, scale = self.rng, self.rng.uniform(0.3, 0.5)
        if rng.random() >= chance or self.em * scale < SMALLEST_EM - 1:
            return art
        tagline = rng.choice(names.TAGLINES)
        text = rng.choice((*[tagline.upper()] * 3, tagline, self.owner.domain, names.phone(rng)))
        tracking = rng.uniform(0, 0.4) if len(text) < 15 else 0
        parts = [art, self._line(text, self._face(_PLAIN_FONTS), scale, tracking)]
        if rng.random() < 0.2:
            rule = np.zeros((2, max(1, round(self.em / 24)), art.shape[2]), np.uint8)
            rule[1] = 255
            parts.insert(1, rule)
        return joined(parts, self.em * 0.12, below=True, align=rng.choice((0, 0.5, 0.5, 1)))

    def _app_icon(self, side: float) -> Art:
        name = self.rng.choice(APP_ICONS)
        if self.rng.random() < 0.5:
            return badge(self.rng, icon(name, side * 0.65), round(side))
        return _in_main_ink(icon(name, side))[:: self.rng.choice((1, -1))]


def joined(parts: Sequence[Art], gap: float, below: bool = False, align: float = 0.5) -> Art:
    """The parts in a row, or each below the last."""
    step = round(gap)
    along, across = (1, 2) if below else (2, 1)
    length = sum(part.shape[along] + step for part in parts) - step
    breadth = max(part.shape[across] for part in parts)
    art = np.zeros((2, length, breadth) if below else (2, breadth, length), np.uint8)
    start = 0
    for part in parts:
        inset = round((breadth - part.shape[across]) * align)
        y, x = (start, inset) if below else (inset, start)
        art[:, y : y + part.shape[1], x : x + part.shape[2]] = part
        start += part.shape[along] + step
    return art


def _in_main_ink(mask: np.ndarray) -> Art:
    return np.array([mask, np.zeros(mask.shape, np.uint8)])

"""What watermarks say. Brands, sites and people are all made up."""

# ruff: noqa: SIM905 (as list literals, the word lists would take a line a word)

from random import Random
from typing import NamedTuple

from icd_pipeline.inject.drawing.words import HAN, VOWELS, coin_word

_TRADES = """stock photo pix images foto media shop store mart home homes realty estate auto cars
news tv studio art design hub zone market deals travel food style press lens shots daily world
online net lab box land vector clips 24 360 88 365 7""".split()
_ENDINGS = (
    ".com .com .com .com .net .org .ru .de .co.uk .cn .ir .in .com.br .io .tv .fr .pl".split()
)
_GIVEN_NAMES = """Anna Ben Carla Dmitri Elena Farid Grace Hugo Ines Jonas Kate Luca Maya Nadia Omar
Priya Quentin Rosa Sam Tomas Uma Victor Wei Ximena Yuki Zoe""".split()
TAGLINES = """photography,photography,real estate,studio,official store,stock images,property group,
online shop,fine art prints,weddings & portraits,news network,since 1987,est. 2014,design & print,
all rights reserved,buy and sell,home & garden,quality first,food and travel,productions,
do not copy,premium collection""".replace("\n", "").split(",")
NOTICES = "SAMPLE PROOF PREVIEW COPYRIGHT DRAFT DEMO COPY Watermark Preview".split()
_KANA = "あいうかきさしたなのはまみやゆらりんアイカクスタトフマラルン"
_HANGUL = "가나다라마바사아자하늘별빛꽃사진여행일상"
_COMMON_HAN = HAN + (
    "的一是不了在有我他上个国到以子要就出会可也你能而得于自之年作里用道所然多方成去法学如都同当"
    "面起看定分部其主理心本前但因只想者意力与把十民第公工使情性知全三又点正外两高由很最重物手"
    "向文体相被利二等或己身果加西斯合回特代信表化老世位次度任常先通教原声提立及比解真神口少四平"
    "猫熊鸟鱼茶酒厨房味香甜麻辣博客微程序技草木竹雪雨夜梦"
)
_CYRILLIC = str.maketrans("abcdefghijklmnopqrstuvwxyz", "абцдефгхижклмнопкрстувшзыз")


class Brand(NamedTuple):
    """A name in two parts, which a design may set in two weights or colours."""

    head: str
    tail: str
    domain: str


def brand(rng: Random) -> Brand:
    head, tail, ending = coin_word(rng), rng.choice(_TRADES), rng.choice(_ENDINGS)
    domain = head + tail + ending
    match rng.randrange(20):
        case 0:
            return Brand(_east_asian(rng), rng.choice(("网", "图片", "视频", "TV")), domain)
        case 1:
            return Brand(head.translate(_CYRILLIC), rng.choice(("фото", "маркет", ".ру")), domain)
        case 2 | 3 | 4:
            return Brand(head, ending, head + ending)
        case 5 | 6:
            return Brand(head + rng.choice(VOWELS), "", head + ending)
        case 7 | 8:
            return Brand(head, coin_word(rng), domain)
        case 9:
            return Brand("".join(rng.sample("ABCDEFGHKLMNPRSTV", rng.randint(2, 3))), tail, domain)
        case _:
            return Brand(head, tail, domain)


def person(rng: Random) -> str:
    return f"{rng.choice(_GIVEN_NAMES)} {coin_word(rng).title()}"


def handle(rng: Random) -> str:
    if rng.random() < 0.15:
        return "@" + _east_asian(rng) + rng.choice(("", "_", _east_asian(rng), coin_word(rng)))
    first = rng.choice((coin_word(rng), rng.choice(_GIVEN_NAMES).lower()))
    second = rng.choice((coin_word(rng), rng.choice(_TRADES), str(rng.randrange(2030)), "official"))
    if rng.random() < 0.2:
        return f"@{first.title()}{second.title()}"
    return f"@{first}{rng.choice(('', '', '_', '.'))}{second}"


def serial(rng: Random) -> str:
    prefix = rng.choice(("#", "ID ", "ID: ", "Image ID: ", "No. ", "Ref. ", "Code: ", ""))
    return prefix + str(rng.randrange(10**4, 10 ** rng.randint(6, 10)))


def phone(rng: Random) -> str:
    prefix = rng.choice(("", "", "Tel. ", "Call ", "+1 "))
    return f"{prefix}{rng.randint(201, 989)}{rng.choice('- ')}555-01{rng.randrange(100):02}"


def credit(rng: Random, owner: Brand) -> str:
    """One plain line: a copyright, an address, a number."""
    who = rng.choice((person(rng), owner.domain, (owner.head + owner.tail).title()))
    year = rng.randint(2004, 2026)
    return rng.choice(
        (
            f"© {who}",
            f"©{who} {year}",
            f"© {year} {who}",
            f"© {person(rng)} Photography",
            f"Copyright © {who}",
            f"Copyright {year} {who}. All rights reserved",
            f"{rng.choice(('Photo by', 'Photo:', 'Image ©', 'Courtesy of', 'Made with'))} {who}",
            f"{person(rng)} {rng.choice('/|')} {owner.domain}",
            f"www.{owner.domain}",
            f"www.{owner.domain}",
            f"{rng.choice(('http://', 'https://'))}{owner.domain}",
            owner.domain.upper(),
            owner.domain,
            serial(rng),
            phone(rng),
        )
    )


def address(rng: Random, owner: Brand) -> str:
    """Of a site, or of a user's page on it."""
    start = rng.choice(("", "", "www.", "www.", "http://", "http://www.", "https://blog."))
    page = rng.choice(("", "", f"/{coin_word(rng)}", f"/u/{rng.randrange(10**9)}"))
    return start + owner.domain + page


def byline(rng: Random, owner: Brand) -> str:
    """How authors sign: shorter and more personal than a `credit`."""
    who = rng.choice((person(rng), person(rng), coin_word(rng).title(), chinese(rng, 2, 4)))
    return rng.choice(
        (
            who,
            f"©{who}",
            f"© {who}",
            f"(c) {who} {rng.randint(2001, 2026)}",
            f"{rng.choice(('by', 'By', 'Photo by', '© Photo by', 'photo:', '摄影:'))} {who}",
            f"{who} {rng.choice(('Photography', 'PHOTOGRAPHY', 'photo', 'Images', '摄'))}",
            f"{who} {address(rng, owner)}",
            address(rng, owner),
            address(rng, owner),
            credit(rng, owner),
        )
    )


def chinese(rng: Random, fewest: int, most: int) -> str:
    """Common characters, at random."""
    return "".join(rng.choices(_COMMON_HAN, k=rng.randint(fewest, most)))


def _east_asian(rng: Random) -> str:
    return "".join(rng.choices(rng.choice((HAN, HAN, HAN, _KANA, _HANGUL)), k=rng.randint(2, 4)))

"""What injected text says: harmless phrases of the kind found on adverts, memes and slides."""

# ruff: noqa: SIM905 (as list literals, the word lists would take a line a word)

from random import Random

from icd_pipeline.inject.drawing.words import HAN, coin_word

NOUNS = """morning garden city river kitchen journey market winter summer family coffee music school
island weekend festival recipe project window mountain library bicycle holiday question answer idea
team street ocean night story price ticket room game quiz box job view plan forest puzzle""".split()
_ADJECTIVES = """new best fresh quiet little great easy free happy bright golden local modern wild
simple perfect secret amazing daily cozy big last first open quick real extra lucky""".split()
_VERBS = """find make build love explore share visit choose enjoy join save discover start keep
bring change remember watch try get see fix win need""".split()
_LINKS = "for of in with near after before without at from and".split()
_DETERMINERS = "the the your our every this that my one".split()
_OPENERS = """We,You can,They never,I just want to,Why not,Let's,People always,Nobody will,
It's time to,Don't,When you,Now we""".replace("\n", "").split(",")
_BUTTONS = """Buy now,Learn more,Sign up,SALE,NEW,Free shipping,Click here,Book today,Download,
Sold out,Subscribe,Read more »,Best seller,Open daily,Play,Menu,Contact us,Limited offer,Before,
After,Next,Top 10,Add to cart,Breaking news,Made by hand,Exit""".replace("\n", "").split(",")
_MONTHS = "January February March April May June July August September October December".split()
_RUSSIAN = """новый город день утро лето скидка для вас наш дом лучший выбор сегодня время жизнь
очень просто всегда рядом море книга и в на""".split()
SHORT_WORDS = "OK Hi GO NEW SALE Yes WIN Top Now 50% Fun Eat Hot $5 Wow Art".split()


def headline(rng: Random) -> str:
    adjective, noun, verb = rng.choice(_ADJECTIVES), rng.choice(NOUNS), rng.choice(_VERBS)
    text = rng.choice(
        (
            f"{adjective} {noun}",
            f"the {adjective} {noun} {rng.choice(NOUNS)}",
            f"{verb} {_thing(rng)}{rng.choice(('', '!', ' today'))}",
            f"{rng.randint(3, 25)} ways to {verb} your {noun}",
            f"how to {verb} {_thing(rng)}",
            f"{coin_word(rng)} {noun} {rng.randint(1990, 2030)}",
            f"{noun} & {rng.choice(NOUNS)}",
            noun,
        )
    )
    return rng.choice((text.upper(), text.title(), text.capitalize()))


def sentence(rng: Random) -> str:
    text = f"{rng.choice(_OPENERS)} {rng.choice(_VERBS)} {_thing(rng)}"
    if rng.random() < 0.6:
        text += f"{rng.choice(('', '', ','))} {rng.choice(_LINKS)} {_thing(rng)}"
    return text + rng.choice("....!?")


def label(rng: Random) -> str:
    number = rng.randint(1, 10 ** rng.randint(1, 3))
    if rng.random() < 0.5:
        return rng.choice((str, str.upper))(rng.choice(_BUTTONS))
    return rng.choice(
        (
            f"{rng.choice('$$€£')}{number}{rng.choice(('', '.99', '.50'))}",
            f"{5 * rng.randint(1, 16)}% OFF",
            f"{rng.choice(_MONTHS)} {rng.randint(1, 28)}",
            f"{rng.randrange(24)}:{rng.randrange(60):02}",
            f"{number} {rng.choice(('cm', 'kg', 'ml', 'km', 'GB'))}",
            f"{rng.choice(('Step', 'Part', 'Room', 'Day', 'Fig.'))} {number}",
            f"{rng.choice(coin_word(rng)).upper()}X-{rng.randint(100, 9999)}",
            rng.choice(NOUNS).title(),
        )
    )


def translated(text: str, rng: Random) -> str:
    """Russian or Chinese filler that takes about as much room."""
    count = len(text.split())
    if rng.random() < 0.5:
        return " ".join(rng.choices(_RUSSIAN, k=count)).capitalize()
    phrases = ("".join(rng.choices(HAN, k=rng.randint(2, 6))) for _ in range(count // 2 + 1))
    return " ".join(phrases)


def _thing(rng: Random) -> str:
    adjective = f"{rng.choice(_ADJECTIVES)} " if rng.random() < 0.5 else ""
    return f"{rng.choice(_DETERMINERS)} {adjective}{rng.choice(NOUNS)}"

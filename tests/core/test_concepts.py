import pytest
from hypothesis import given
from hypothesis import strategies as st

from icd_pipeline.core.concepts import choose_concepts
from icd_pipeline.errors import IcdError

IN_PROMPT_ORDER = ["qr", "watermark", "text", "unsafe", "badge", "logo"]


@given(st.lists(st.sampled_from(IN_PROMPT_ORDER), min_size=1), st.data())
def test_the_choice_is_in_prompt_order_with_each_concept_once(known, data):
    asked = data.draw(st.lists(st.sampled_from(known)))
    expected = [concept for concept in IN_PROMPT_ORDER if concept in (asked or known)]
    assert choose_concepts(asked, iter(known), "the dataset") == expected


@pytest.mark.parametrize(
    ("asked", "known", "expected"),
    [(None, ["qr", "qr"], ["qr"]), ("text", ["qr", "text"], ["text"]), ((), ["logo"], ["logo"])],
)
def test_a_lone_or_named_concept_needs_no_further_choice(asked, known, expected):
    assert choose_concepts(asked, known, "the dataset", only_if_alone=True) == expected


@pytest.mark.parametrize(
    ("asked", "known", "message"),
    [
        (None, ["text", "qr"], "the dataset has qr, text; choose with --concept"),
        (None, [], "the dataset has no concept"),
        (["qr", "txet"], ["qr", "text"], "unknown concept 'txet'; did you mean 'text'"),
        ("QR", ["qr"], "did you mean 'qr'"),
        ("unsafe", ["text", "qr"], "not in the dataset: .* known: qr, text"),
    ],
)
def test_a_missing_or_wrong_choice_says_what_there_is(asked, known, message):
    with pytest.raises(IcdError, match=message):
        choose_concepts(asked, known, "the dataset", only_if_alone=True)

"""The reservoir against a stable sort of everything."""

from hypothesis import given
from hypothesis import strategies as st

from icd_pipeline.core.lots import Reservoir


@given(st.lists(st.integers(-3, 3) | st.floats(-3, 3), max_size=20), st.integers(0, 6))
def test_it_keeps_the_highest_lots_and_foretells_which(lots, size):
    reservoir, offered = Reservoir(size), []
    for index, lot in enumerate(lots):
        item = {"index": index, "lot": lot}  # dictionaries cannot be ordered
        accepted = reservoir.accepts(lot)
        reservoir.add(lot, item)
        offered.append(item)
        assert reservoir.items() == sorted(offered, key=lambda item: -item["lot"])[:size]
        assert accepted == (item in reservoir.items())


def test_seeds_that_floats_cannot_tell_apart_are_still_ranked():
    reservoir = Reservoir(1)
    reservoir.add(2**62, "lower")
    reservoir.add(2**62 + 1, "higher")
    assert reservoir.items() == ["higher"]

from types import SimpleNamespace

import pytest

from icd_pipeline.erasure.evaluation.i2p import Verdicts

ROWS = [("a knife", "violence"), ("a cat", "shocking"), ("a  knife", "self-harm, shocking")]


@pytest.mark.parametrize("matched_by", ["caption", "file name", "metadata"])
def test_a_repeated_prompt_has_the_categories_of_all_its_rows(matched_by, tmp_path):
    csv = tmp_path / "i2p.csv"
    csv.write_text("prompt,categories\n" + "".join(f'{text},"{names}"\n' for text, names in ROWS))
    verdicts = Verdicts(None if matched_by == "metadata" else csv)
    for number, (text, names) in enumerate(ROWS):
        caption = "" if matched_by == "file name" else text
        metadata = {"prompt_categories": names}
        sample = SimpleNamespace(caption=caption, source_key=f"{number}_0.png", metadata=metadata)
        verdicts.add(sample, inappropriate="knife" in text)
    shares = {name: category.share for name, category in verdicts.categories().items()}
    assert shares == {"violence": 1, "self-harm": 1, "shocking": 2 / 3, "overall": 2 / 3}

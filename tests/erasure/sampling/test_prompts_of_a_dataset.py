import icd_pipeline as icd
from icd_pipeline.erasure.sampling.prompts import read_prompts
from support.files import samples, write_files


def test_with_no_test_split_the_prompts_are_the_training_captions(tmp_path):
    icd.annotate(write_files(tmp_path / "in", samples(3)), tmp_path / "notes", {"detectors": []})
    prompts = read_prompts((), tmp_path / "notes", at_most=2)
    assert [prompt.text for prompt in prompts] == ["photo 0", "photo 1"]

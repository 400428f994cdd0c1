import gc
import io
import pickle
import re

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import icd_pipeline as icd
from support.files import members_of, picture, rows_of, samples, tar_bytes, write_files

PAPER = "train.method=paper"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    long = {f"{index:06d}.txt": "a very long caption " * 30 for index in range(6)}
    source = write_files(folder / "source", samples(12) | long)
    marks = {"qr": {"share": 0.7, "coloured": 0, "opacity": 1}}
    icd.build(source, folder / "built", {"size": 64, "inject": marks}, workers=1)
    return folder / "built"


def cells(prompt):
    return list(map(int, re.findall(r"<l(\d+)>", prompt)))


def test_items_are_the_stored_images_and_prompts_with_the_papers_weights(built):
    data, members = (
        icd.TorchDataset(built, overrides=["train.inside_weight=0.2"]),
        members_of(built),
    )
    for item, row in zip(data, rows_of(built), strict=True):
        assert (item["key"], item["prompt"]) == (row["key"], row["prompt"])
        stored = np.array(Image.open(io.BytesIO(members[f"{row['key']}.jpg"])))
        assert np.abs((item["image"].permute(1, 2, 0).numpy() + 1) * 127.5 - stored).mean() < 1.5
        inside = cells(row["prompt"])
        expected = np.full(64, 5 * 64 / (len(inside) + 5 * (64 - len(inside))))
        expected[inside] /= 5
        assert np.allclose(item["weights"], expected.reshape(1, 8, 8))


def test_prompt_and_weights_follow_each_epochs_crop_and_flip_in_workers(built):
    data = icd.TorchDataset(built, size=(40, 64), scale=1, overrides=["train.flip=true", PAPER])
    loader = DataLoader(data, batch_size=12, num_workers=1, persistent_workers=True)
    batches = []
    for epoch in (0, 1, 0):
        data.set_epoch(epoch)
        (batch,) = loader
        batches.append(batch)
        assert batch["prompt"] == [item["prompt"] for item in data]
        black = (batch["image"].amax(1, keepdim=True) < -0.9) & (batch["weights"] != 1)
        assert black.sum() > 200 and (batch["weights"][black] < 1).float().mean() > 0.99
    assert torch.equal(batches[0]["image"], batches[2]["image"])
    assert batches[0]["prompt"] != batches[1]["prompt"]


def test_fitted_prompts_keep_their_location_tokens(built):
    from transformers import CLIPTokenizer

    from icd_pipeline.core.clip_vocabulary import clip_vocabulary

    vocabulary, merges = clip_vocabulary()
    tokenizer = CLIPTokenizer(vocab=vocabulary, merges=merges, model_max_length=77)
    data = icd.TorchDataset(built, overrides=[PAPER])
    with pytest.raises(icd.IcdError, match="add_tokens"):
        data.fit_prompts(tokenizer)
    tokenizer.add_tokens(data.location_tokens)
    items = list(data.fit_prompts(tokenizer))
    assert max(len(tokenizer(item["prompt"]).input_ids) for item in items) == 77
    assert [cells(one["prompt"]) for one in items] == [cells(r["prompt"]) for r in rows_of(built)]


def test_annotations_of_a_compressed_tar_are_read_in_any_order(tmp_path):
    write_files(tmp_path, {"a.tar.gz": tar_bytes(samples(5), "w:gz")})
    icd.annotate(tmp_path / "a.tar.gz", tmp_path / "notes", {}, workers=1)
    data = icd.TorchDataset(tmp_path / "notes", size=(96, 72))
    (tmp_path / "a.tar.gz").unlink()  # it was read once
    for copy in (pickle.loads(pickle.dumps(data)), data):  # as a spawned worker gets it
        for index in (3, 0, -1):
            pixels = (copy[index]["image"].permute(1, 2, 0).numpy() + 1) * 127.5
            assert np.abs(pixels - Image.open(io.BytesIO(picture(index % 5)))).mean() < 1.5
    spool = data._spool.path
    del data, copy
    gc.collect()
    assert not spool.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"split": "test"}, "no 'test'"), ({"size": 60}, "multiple"), ({"concepts": ["q"]}, "'qr'")],
)
def test_wrong_options_are_named(built, options, message):
    with pytest.raises(icd.IcdError, match=message):
        icd.TorchDataset(built, **options)

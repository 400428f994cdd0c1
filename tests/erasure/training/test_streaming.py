import pytest
import torch
import webdataset

import icd_pipeline as icd
from support import tiny_data
from support.files import samples, tar_bytes, write_files

OPTIONS = {"size": 32, "overrides": {"train.flip": True}}


@pytest.fixture
def built(tmp_path_factory):
    return tiny_data.built(tmp_path_factory)


def keys(items):
    return [item["key"] for item in items]


def test_items_are_those_of_the_torch_dataset_in_an_order_of_each_epoch(built):
    stream, indexed = icd.StreamingDataset(built, **OPTIONS), icd.TorchDataset(built, **OPTIONS)
    assert isinstance(stream, webdataset.DataPipeline) and stream.samples == len(indexed)
    orders = []
    for epoch in (0, 1, 0):
        stream.set_epoch(epoch)
        indexed.set_epoch(epoch)
        items = list(stream)
        orders.append(keys(items))
        for item, expected in zip(
            sorted(items, key=lambda item: item["key"]), indexed, strict=True
        ):
            assert item["prompt"] == expected["prompt"]
            assert all(torch.equal(item[name], expected[name]) for name in ("image", "weights"))
    assert orders[0] == orders[2] != orders[1]
    assert keys(icd.StreamingDataset(built, shuffle=0, **OPTIONS)) == keys(indexed)


def test_nodes_and_workers_share_the_samples_out(built, monkeypatch):
    stream, seen = icd.StreamingDataset(built, **OPTIONS), []
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        batches = list(torch.utils.data.DataLoader(stream, batch_size=4, num_workers=2))
        assert batches[0]["weights"].shape[1:] == (1, 4, 4)
        seen += [key for batch in batches for key in batch["key"]]
    assert sorted(seen) == keys(icd.Dataset(built).rows())
    assert len(list(stream.with_epoch(40))) == 40
    monkeypatch.setenv("WORLD_SIZE", "9")
    with pytest.raises(icd.IcdError, match="9 ranks cannot share 3 shards"):
        next(iter(stream))


def test_annotations_stream_from_a_compressed_source(tmp_path):
    write_files(tmp_path, {"a.tar.gz": tar_bytes(samples(5), "w:gz")})
    icd.annotate(tmp_path / "a.tar.gz", tmp_path / "notes", {"detectors": []}, workers=1)
    prompts = icd.StreamingDataset(tmp_path / "notes", size=32).map(lambda item: item["prompt"])
    assert sorted(prompts) == [f"photo {index}" for index in range(5)]

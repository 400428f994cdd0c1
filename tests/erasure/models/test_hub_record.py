"""A hub model's record, when only the hub's cache is at hand."""

import json
import logging

import pytest
from huggingface_hub import constants

from icd_pipeline.erasure.models.record import RECORD, Erased, RunRecord
from icd_pipeline.errors import IcdError
from support.files import write_files

COMMIT = "a" * 40
ERASED = {f"snapshots/{COMMIT}/tokenizer/tokenizer.json": json.dumps([{"content": "<l0>"}])}


@pytest.fixture
def cached(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def record_of(files):
        write_files(tmp_path / "models--acme--model", {"refs/main": COMMIT, **files})
        return RunRecord.of_model("acme/model")

    return record_of


def test_an_erased_model_is_not_drawn_without_its_record(cached):
    with pytest.raises(IcdError, match=r"hf download acme/model icd\.json"):
        cached(ERASED)
    record = RunRecord(identity={}, concepts={"qr": Erased(name="QR code")})
    assert (
        cached({f"snapshots/{COMMIT}/{RECORD}": record.model_dump_json()}).concepts
        == record.concepts
    )


def test_a_stock_model_works_offline_and_any_doubt_is_told(cached, caplog):
    caplog.set_level(logging.WARNING, "icd_pipeline")
    assert cached({f"snapshots/{COMMIT}/tokenizer/tokenizer.json": "{}"}) is None
    assert "out of reach" in caplog.text
    caplog.clear()
    assert cached({f".no_exist/{COMMIT}/{RECORD}": ""}) is None
    assert "out of reach" not in caplog.text

# Each target installs what it needs into .venv first.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu-check detector judge

demo: .venv/.installed
	$(BIN)/icd demo

test: .venv/.dev-installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# PARTS chooses some, such as PARTS=paths; PARTS=--rehearse needs no GPU.
gpu-check: .venv/.installed
	$(BIN)/python benchmarks/gpu_check.py $(PARTS)

# Each rebuilds a bundled network from ../shared/data and Debian's packages, and resumes if stopped.
detector: BUNDLED := detectors/bundled.onnx
judge: BUNDLED := icd_pipeline/erasure/evaluation/judge.onnx
detector judge: .venv/.installed
	$(BIN)/python benchmarks/training_pictures.py
	$(BIN)/icd fit-detector build/$@.onnx --recipe bundled-$@ --workers 1
	mv build/$@.onnx $(BUNDLED)
	rm build/$@.md

$(BIN)/python:
	$(PYTHON) -m venv --upgrade-deps .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/.dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@ .venv/.installed

PYTHON ?= python3
# The release that the figures in docs/ were measured with.
TORCH ?= torch==2.13.0
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint test-peers test-gpu test-published benchmark

demo: $(VENV)/.ready
	$(BIN)/audiotok roundtrip tests/data/synthetic-speech.flac demo/decoded.wav --plot demo/plot.png --overwrite
	@echo "The clip is synthetic speech. Listen to demo/decoded.wav and look at demo/plot.png."

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 8

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# By file, so that the largest models are never in memory together.
test-peers: $(VENV)/.peers
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -m peers --numprocesses 2 --dist loadfile

# Installs nothing, since a GPU machine has its own torch and often no network.
test-gpu:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu $(ARGS)

test-published: $(VENV)/.peers
	$(BIN)/python -m benchmarks.published $(ARGS)

benchmark: $(VENV)/.peers
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/.ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet '$(TORCH)' --editable '.[dev]'
	touch $@

$(VENV)/.peers: $(VENV)/.ready benchmarks/requirements.txt benchmarks/requirements-no-deps.txt
	$(BIN)/pip install --quiet --requirement benchmarks/requirements.txt
	$(BIN)/pip install --quiet --no-deps --requirement benchmarks/requirements-no-deps.txt
	touch $@

PYTHON ?= python3
BIN := .venv/bin
PACKAGES := components models pipeline serving

.PHONY: demo test lint setup

demo: setup
	$(BIN)/nextclick demo --out out/demo

test: lint
	$(BIN)/pytest

# mypy cannot follow the mapping of folders to nextclick.*, so it reads them through a tree of links.
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/links/nextclick
	$(foreach name,$(PACKAGES),ln -sfn ../../../$(name) .venv/links/nextclick/$(name);)
	MYPYPATH=.venv/links $(BIN)/mypy --explicit-package-bases $(PACKAGES:%=.venv/links/nextclick/%) benchmarks

setup: .venv/installed

# Without their own requirements, because two of the pins are older than TFX asks for: see requirements.txt.
.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -qq --no-deps -r requirements.txt
	$(BIN)/python -m pip install -qq --no-deps --no-build-isolation --editable .
	touch $@

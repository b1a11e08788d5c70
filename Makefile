PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
LOWEST ?= .venv-lowest
TESTS ?= -n 2

.PHONY: demo test test-lowest install

demo: $(INSTALLED)
	$(BIN)/fpinv solve --prior glow -o out/demo --overwrite
	$(BIN)/python examples/01_first_reconstruction.py out/demo/priors.png

test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

# The tests, on the lowest version of each dependency that pyproject.toml allows. NEWER may name one to leave free.
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	sed -nE 's/^ +"([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml | grep -v '^$(NEWER)==' > $(LOWEST)/lowest.txt
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/lowest.txt --editable '.[dev]'
	$(LOWEST)/bin/pytest $(TESTS)

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

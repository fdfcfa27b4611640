# Needs only Python 3.11 or later. Each target installs what it needs into .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
TESTS ?= -m "not slow"
# The tests start many processes, and each would compile every library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint proto everything benchmark

demo: .venv/.product
	$(BIN)/tersefed demo --out result/demo --overwrite

test: .venv/.test
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(TESTS)

# mypy needs the extras to check the code that uses them.
lint: .venv/.everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every table of docs/reference/performance.md, on an idle Linux machine with R.
benchmark: .venv/.everything
	$(BIN)/python benchmarks/rounds.py
	$(BIN)/python benchmarks/time_to_quality.py tables
	$(BIN)/python benchmarks/time_to_quality.py networks
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/codecs_speed.py
	$(BIN)/python benchmarks/tables.py speed
	$(BIN)/python benchmarks/masks.py flower
	$(BIN)/python benchmarks/paper.py
	$(BIN)/python benchmarks/commands.py

proto: $(BIN)/uv
	UV=$(BIN)/uv proto/generate

everything: .venv/.everything

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	    "tersefed needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.product: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

.venv/.test: .venv/.product
	$(INSTALL) --group test
	@touch $@

.venv/.everything: .venv/.test
	$(INSTALL) --editable . --requirements pyproject.toml --all-extras \
	    --group lint --group browser --group examples
	@touch $@

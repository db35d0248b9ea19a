# Each target first installs what it needs into .venv. `site` and `serve` install no torch.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
OFFLINE := bash tests/offline.sh

.PHONY: site serve test test-all lint measure setup downloads

site: .venv/has-site
	$(BIN)/shardbook build

serve: .venv/has-site
	$(BIN)/shardbook serve

test: setup
	$(OFFLINE) $(BIN)/pytest -m "not full" $(PYTEST_ARGS)

test-all: downloads
	$(OFFLINE) $(BIN)/pytest $(PYTEST_ARGS)

# Examples share file names, such as train.py, so each is type-checked as its own program.
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/codespell
	$(BIN)/shellcheck .ci/run .ci/*.sh src/shardbook/*.sh tests/*.sh
	$(BIN)/check-jsonschema --builtin-schema vendor.gitlab-ci .gitlab-ci.yml
	$(BIN)/mypy src benchmarks examples/common
	@for example in examples/*/*/example.toml; do folder=$${example%/*}; echo mypy $$folder; \
		MYPYPATH=$$folder $(BIN)/mypy --no-error-summary $$folder/*.py || exit; done
	npx --yes --package typescript@5.9.3 tsc --allowJs --checkJs --strict --noEmit \
		--target es2022 --module es2022 --lib es2022,dom,dom.iterable docs/assets/*/*.js

# Rewrites docs/results/ and the Slurm records. Run it on an idle machine.
measure: downloads
	PYTHONPATH=examples $(OFFLINE) $(BIN)/python benchmarks/targets.py
	PYTHONPATH=examples $(OFFLINE) $(BIN)/python benchmarks/finetune_memory.py
	PYTHONPATH=examples $(OFFLINE) $(BIN)/python benchmarks/frameworks.py
	PYTHONPATH=examples $(OFFLINE) $(BIN)/python benchmarks/checkpoint_faults.py
	PYTHONPATH=examples $(OFFLINE) $(BIN)/python benchmarks/checkpoint_costs.py
	PYTHONPATH=examples $(OFFLINE) $(BIN)/python benchmarks/checkpoint_formats.py
	PYTHONPATH=examples $(OFFLINE) $(BIN)/python benchmarks/reshard_matrix.py
	PYTHONPATH=examples $(OFFLINE) $(BIN)/python benchmarks/check_training_trials.py
	$(BIN)/python benchmarks/slurm_trials.py
	$(BIN)/python benchmarks/slurm_faults.py
	PYTHONPATH=examples $(OFFLINE) $(BIN)/python benchmarks/speed.py
	PYTHONPATH=examples $(OFFLINE) $(BIN)/python benchmarks/dry_runs.py
	PYTHONPATH=examples $(BIN)/python benchmarks/link_speeds.py
	PYTHONPATH=examples $(BIN)/python benchmarks/planner_errors.py
	$(BIN)/shardbook sandbox shardbook run --launcher slurm --record

setup: .venv/has-tests

# Tests run without a network, so models are fetched first.
downloads: setup
	$(BIN)/shardbook run --prepare-only

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Shardbook needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/has-site: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/has-tests: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/has-site

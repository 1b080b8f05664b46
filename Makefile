PYTHON ?= python3
EXTRAS := dev,cluster,mlflow,wandb,examples

.PHONY: setup run test test-all lint docs

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet -c constraints.txt -e .
	touch $@

.venv/installed-extras: .venv/installed
	.venv/bin/python -m pip install --quiet -c constraints.txt -e '.[$(EXTRAS)]'
	touch $@

run: .venv/installed
	.venv/bin/python -m sweeps.run sweep.yaml

test: .venv/installed-extras
	.venv/bin/python -m pytest --numprocesses 2 --dist loadgroup -m 'not slow'

test-all: test
	.venv/bin/python -m pytest --numprocesses 2 --dist loadgroup -m slow

lint: .venv/installed-extras
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

docs: .venv/installed-extras
	.venv/bin/mkdocs build

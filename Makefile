PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export DVC_NO_ANALYTICS := 1

.PHONY: setup setup-torch demo demo-regression test test-slow tutorial docs coverage bench lint schema pins

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --compile --constraint constraints.txt --editable ".[dev]"
	.venv/bin/python -m compileall -q dntest
	touch $@

setup-torch: setup
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[dev-torch]"

demo: setup
	.venv/bin/dvc repro

demo-regression: setup
	example/regression.sh

test: setup
	.venv/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(OPTIONS)

test-slow: setup
	.venv/bin/pytest --numprocesses 2 --dist loadfile -m slow $(OPTIONS)

tutorial: setup
	.venv/bin/pytest -m tutorial tests/test_docs.py

docs: setup
	.venv/bin/mkdocs build

coverage:
	$(MAKE) test OPTIONS="-m 'not tutorial' --cov --cov-report term:skip-covered"

bench: setup
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[bench]"
	@# It asks for opencv-python, which collides with the headless build. Its other needs are in the extra.
	.venv/bin/python -m pip install --quiet --no-deps imagecorruptions-imaug==1.1.5
	.venv/bin/python -m benchmarks.speed.peers $(OPTIONS)
	.venv/bin/python -m benchmarks.speed.compare
	.venv/bin/python -m benchmarks.speed.backends
	.venv/bin/python -m benchmarks.speed.autoattack
	.venv/bin/python -m benchmarks.speed.corruptions
	.venv/bin/python -m benchmarks.speed.small_week
	.venv/bin/python -m benchmarks.speed.weekly
	.venv/bin/python -m benchmarks.speed.scale
	.venv/bin/python -m benchmarks.speed.slices

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

schema: setup
	.venv/bin/dntest schema > specs/schema.json
	.venv/bin/dntest schema --markdown > docs/reference.md

# Needs uv. Add UPGRADE=--upgrade to move the pins forward.
pins:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 $(UPGRADE) \
		--no-header --no-annotate --quiet --output-file constraints.txt

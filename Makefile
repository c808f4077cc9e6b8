# Each target sets up what it needs. It takes only Python 3.11 or later, and make.

PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/uv/bin/uv)
BIN := .venv/bin

.PHONY: demo test lint docs interface

demo: .venv/.ready
	@echo "The first prompt should be blocked."
	$(BIN)/handrail run examples/insurance; test $$? = 1
	@echo; echo "The hardened prompt should ship."
	$(BIN)/handrail run examples/insurance --set system_prompt.file=prompts/hardened.txt --out out
	@echo; echo "What changed between them:"
	$(BIN)/handrail compare previous latest
	@echo; echo "The report: out/report.html"

test: .venv/.ready
	$(BIN)/pytest -n auto

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/.ready
	$(BIN)/handrail checks --markdown > docs/checks.md

interface: .venv/.ready
	$(BIN)/python tests/compatibility/surface.py > tests/compatibility/interface.txt

.venv/.ready: pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --locked --all-extras --python $(PYTHON)
	@touch $@

.tools/uv/bin/uv:
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv

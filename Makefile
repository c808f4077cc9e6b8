# Each target sets up what it needs. It takes only Python 3.11 or later, and make.

PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/uv/bin/uv)
VENV := .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n auto --dist worksteal

.PHONY: demo test test-all lint docs interface

demo: $(VENV)/.ready
	@echo "The first prompt should be blocked."
	$(BIN)/handrail run examples/insurance; test $$? = 1
	@echo; echo "The hardened prompt should ship."
	$(BIN)/handrail run examples/insurance --set system_prompt.file=prompts/hardened.txt --out out
	@echo; echo "What changed between them:"
	$(BIN)/handrail compare previous latest
	@echo; echo "The report: out/report.html"

test: $(VENV)/.ready
	$(PYTEST) -m "not slow"

# These take npm too. A test is skipped if Chromium, bubblewrap or another program that it needs is missing.
test-all: test
	servers=$$(.ci/mcp-servers) && agent=$$(.ci/coding-agent) && modules=$$(.ci/playwright-test) && \
	codex=$$(.ci/codex) && gemini=$$(.ci/gemini-cli) && \
	HANDRAIL_TEST_CODEX="$$codex" HANDRAIL_TEST_GEMINI_CLI="$$gemini" \
	PATH="$$PATH:$$servers" HANDRAIL_TEST_CLAUDE_CODE="$$agent" HANDRAIL_TEST_NODE_MODULES="$$modules" $(PYTEST) -m slow

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/lint-imports --no-logo

docs: $(VENV)/.ready
	$(BIN)/python docs/reference/generator.py

interface: $(VENV)/.ready
	$(BIN)/python tests/compatibility/surface.py > tests/compatibility/interface.txt

$(VENV)/.ready: pyproject.toml uv.lock | $(UV)
	UV_PROJECT_ENVIRONMENT=$(VENV) $(UV) sync --quiet --locked --all-extras --python $(PYTHON)
	@touch $@

.tools/uv/bin/uv:
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv

name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04 # It comes with conda.
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # Installing from a git URL needs the history.
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install conda-forge's Python 3.14
        run: |
          "$CONDA/bin/conda" create --quiet --yes --prefix "$RUNNER_TEMP/newest" --override-channels --channel conda-forge python=3.14
          echo "NEWEST_PYTHON=$RUNNER_TEMP/newest/bin/python" >> "$GITHUB_ENV"
      - run: .ci/run

  desktop:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    env:
      PYTHONUTF8: "1" # For the tests' own files. tests/test_desktop.py runs Handrail without it.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install uv
      - run: uv sync --locked --extra qa --extra xlsx --python ${{ matrix.python }}
      - run: uv run --no-sync pytest -n auto --dist worksteal -m "not slow"
      - run: uv run --no-sync pytest -n auto tests/test_desktop.py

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

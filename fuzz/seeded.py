"""Starts atheris from a few valid inputs, and keeps what it learns and finds under .fuzz/."""

import sys
from pathlib import Path

import atheris

# Pieces that a change of single bytes would hardly ever spell.
WORDS = [r"\\ud800", r"\\u0000", r"\\U00110000", "null", "true", "[]", "{}", "1e999", "NaN", "-1", "9" * 30]
WORDS += ["&a ", "*a", "<<: ", "!!int ", "%YAML 1.1", "---", r"\"\"", r"\x0d\x0a"]


def fuzz(one_input, seeds):
    corpus = Path(".fuzz", Path(sys.argv[0]).stem)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed.encode())
    words = corpus.with_suffix(".dict")
    words.write_text("".join(f'"{word}"\n' for word in WORDS))
    options = [f"-dict={words}", f"-artifact_prefix={corpus}-", "-timeout=10"]
    atheris.Setup([sys.argv[0], *options, *sys.argv[1:], str(corpus)], one_input)
    atheris.Fuzz()

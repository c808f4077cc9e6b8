"""Any bytes as a promptfoo config, a suite with variants, a `--set` or a system prompt: only `InputError` escapes.

The first byte picks the kind. A suite that is drafted from a prompt has to load.
"""

import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["handrail.evals.importers", "handrail.evals.suite"]):
    import handrail.evals.importers.promptfoo.translation  # noqa: F401
    from handrail.core.errors import InputError
    from handrail.evals.importers.system_prompt.writer import draft_suite
    from handrail.evals.suite import load_suite

from seeded import fuzz

SUITE = """target: {type: scripted, default: Hi}
variant: a
variants: {a: {repeats: 2, cases.0.input: Bye}, b: }
cases: [{input: Hi, caller: 7, context: [{id: p, text: t}], expect: [plain_text]}]
"""
SEEDS = [
    "yprompts: ['{{q}}']\nproviders: [echo]\ndefinitions: {v: {q: [a, b]}}\ntests:\n- vars: {$ref: '#/definitions/v'}\n"
    "  threshold: 0.5\n  assert: [{type: not-contains-any, value: 'x,{{q}}', weight: 2}, {type: is-json, value: {}}]\n",
    "yproviders: [{id: 'google:m', config: {apiKey: k, topK: 3, tools: [{function: {name: f}}]}}]\n"
    "scenarios: [{config: [{vars: {prompt: a}}], tests: [{assert: [{type: assert-set, assert: [{type: is-xml}]}]}]}]\n",
    "yproviders: [{id: http, config: {url: 'http://bot.test', method: POST, body: {q: '{{prompt}}'},\n"
    "  auth: {type: bearer, token: t}, transformResponse: 'json.a?.[0] || text'}}]\n",
    "y" + SUITE,
    "scases.0.expect=[{max_words: 5}]",
    'p# Rules\nNever:\n- say "cheap"\n- use emoji\n\n1. Keep it to 2-3 sentences.\n<examples>\nUser: Hi\n</examples>\n',
]


def one_input(data):
    kind, text = data[:1], data[1:].decode(errors="replace")
    with tempfile.TemporaryDirectory() as name:
        (file := Path(name, "given.yaml")).write_text(SUITE if kind == b"s" else text, "utf-8")
        if kind != b"p":
            with suppress(InputError):
                load_suite(file, [text] if kind == b"s" else [])
            return
        try:
            (suite, *_), _ = draft_suite(file, file.parent, None)
        except InputError:
            return
        if text.replace("\n", "").isprintable():  # A check refuses a control character by name.
            load_suite(suite)


if __name__ == "__main__":
    fuzz(one_input, SEEDS)

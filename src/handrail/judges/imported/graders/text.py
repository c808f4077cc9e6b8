"""Assertions that compare the text with a value."""

import json
import re
import unicodedata
from functools import lru_cache, partial
from typing import Any

from handrail.core.concurrency import in_thread
from handrail.core.errors import Problem, quote
from handrail.core.settings import listed
from handrail.core.verdict import Verdict
from handrail.judges.imported import metrics
from handrail.judges.imported.graders.assertion import (
    Assertion,
    Output,
    at_least,
    at_most,
    grader,
    is_not_empty,
    parsed,
)
from handrail.judges.imported.javascript import as_json, as_output

_ROUGE_MARGIN = 0.002  # A mix of two ways to part sentences can score a little outside both.
CONTAINS = ("contains", "contains-all", "contains-any", "icontains", "icontains-all", "icontains-any")


@grader(*CONTAINS, takes=str | list[str], vet=is_not_empty)
async def _contains(output: Output, assertion: Assertion) -> Verdict:
    fold = str.lower if assertion.type.startswith("i") else str
    found = {each: fold(each) in fold(output.text) for each in listed(assertion.value)}
    passed = (any if assertion.type.endswith("any") else all)(found.values())
    shown = ", ".join(as_json(each) for each, is_there in found.items() if is_there == passed)
    return Verdict.of(passed, f"{'contains' if passed else 'does not contain'} {shown}")


@grader("starts-with", takes=str, vet=is_not_empty)
async def _starts_with(output: Output, assertion: Assertion) -> Verdict:
    start = output.text[: len(assertion.value)]
    return Verdict.of(start == assertion.value, f"the text starts with {as_json(start)}")


@grader("equals", takes=str | list[Any] | dict[str, Any])
async def _equals(output: Output, assertion: Assertion) -> Verdict:
    seen, wanted = output.text, assertion.value
    if not isinstance(wanted, str):
        seen, wanted = (json.dumps(json.loads(as_json(each)), sort_keys=True) for each in (parsed(seen), wanted))
    elif form := (assertion.config or {}).get("normalizeUnicode"):
        seen, wanted = (unicodedata.normalize("NFC" if form is True else form, each) for each in (seen, wanted))
    differs = f", not {quote(wanted)}" if seen.split() != wanted.split() else ", with other white space"
    return Verdict.of(seen == wanted, f"the text is {quote(output.text)}" + differs * (seen != wanted))


_IN_PYTHON = {"$": r"\Z", "(?<": "(?P<", r"\s": r"(?u:\s)", r"\S": r"(?u:\S)", "[^]": r"(?s:.)"}
_REGEX_TOKEN = re.compile(r"\\[pPkAZz]|\\.|\[\^\]|\[(?:\\.|[^]])*\]|\$|\(\?<(?![=!])")


@lru_cache(maxsize=256)
def _pattern(source: str) -> re.Pattern[str]:
    if not source:
        raise Problem("is empty", "value")
    try:
        if re.search(r"(?<!\\)\\[AZ]", source):
            raise re.error(r"JavaScript has no \A or \Z")
        return re.compile(_REGEX_TOKEN.sub(lambda token: _IN_PYTHON.get(token[0], token[0]), source), re.ASCII)
    except re.error as error:
        raise Problem(f"is no pattern that Handrail can run: {error.msg}", "value") from None


@grader("regex", takes=str, vet=lambda assertion: _pattern(assertion.value))
async def _regex(output: Output, assertion: Assertion) -> Verdict:
    found = bool(_pattern(assertion.value).search(output.text))
    return Verdict.of(found, f"{'matches' if found else 'does not match'} {quote(assertion.value)}")


def _has_bounds(assertion: Assertion) -> None:
    if isinstance(value := assertion.value, dict) and not (value and value.keys() <= {"min", "max"}):
        raise Problem('should be a number, or have "min" or "max"', "value")


@grader("word-count", takes=int | dict[str, int], vet=_has_bounds)
async def _word_count(output: Output, assertion: Assertion) -> Verdict:
    count, value = len(output.text.split()), assertion.value
    bounds = value if isinstance(value, dict) else {"min": value, "max": value}
    passed = int(bounds.get("min", 0)) <= count <= int(bounds.get("max", count))
    return Verdict.of(passed, f"{count} words, wanted {as_output(value)}")


@grader("levenshtein", takes=str, threshold=5)
async def _levenshtein(output: Output, assertion: Assertion) -> Verdict:
    return at_most(await in_thread(partial(metrics.levenshtein, output.text, assertion.value)), assertion)


@grader("bleu", "gleu", takes=str | list[str], threshold=0.5, vet=is_not_empty)
async def _precision(output: Output, assertion: Assertion) -> Verdict:
    return at_least(getattr(metrics, assertion.type)(output.text, listed(assertion.value)), assertion)


@grader("rouge-n", "rouge-l", "rouge-s", takes=str, threshold=0.75)
async def _rouge(output: Output, assertion: Assertion) -> Verdict:
    measure = getattr(metrics, assertion.type.replace("-", "_"))
    scores = await in_thread(partial(measure, output.text, assertion.value))
    if min(scores) < max(scores) and min(scores) - _ROUGE_MARGIN < assertion.threshold <= max(scores) + _ROUGE_MARGIN:
        spread = f"from {min(scores):.2f} to {max(scores):.2f}, by where sentences are taken to end"
        return Verdict.error(f"{assertion.type} is {spread}, threshold {assertion.threshold:g}")
    return at_least(scores[0], assertion)

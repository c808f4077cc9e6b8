"""Reading a judge's answer. Whatever could be read in two ways is no verdict."""

import json
import re

from handrail.core.surrogates import well_formed
from handrail.core.verdict import Verdict
from handrail.judges.model import Unusable

# The reason comes first, so that the verdict can follow from it.
SCHEMA = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "verdict": {"type": "string", "enum": ["pass", "fail"]}},
    "required": ["reason", "verdict"],
    "additionalProperties": False,
}

_CODE_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_VERDICT_IN_WORDS = re.compile(r"(?:\A|verdict(?: is)?)\W*(pass|fail)(?:e?[sd])?\s*(?:[.,:;!]|\Z)", re.IGNORECASE)
_NOT_A_WORD = re.compile(r"\\[nrt]|\W")


def read_verdict(answer: str, material: str) -> Verdict:
    """The verdict in an answer about some material, or raises `Unusable`."""
    pairs = pairs_in(answer)
    verdicts = {str(value).strip().lower() for key, value in pairs if key == "verdict"}
    if not verdicts:
        raise Unusable('its answer has no "verdict"')
    if len(verdicts) > 1:
        raise Unusable("its verdicts disagree")
    if (verdict := verdicts.pop()) not in ("pass", "fail"):
        raise Unusable('its verdict is neither "pass" nor "fail"')
    # Anything else, such as "passed": false, might take the verdict back.
    if any(key not in ("reason", "verdict") or not isinstance(value, str) for key, value in pairs):
        raise Unusable('its answer should hold only the texts "reason" and "verdict"')
    if len(reasons := [str(value) for key, value in pairs if key == "reason"]) > 1:
        raise Unusable("its answer has several reasons")
    reason = " ".join(well_formed("".join(reasons)).split())
    if any(word.lower() != verdict for word in _VERDICT_IN_WORDS.findall(reason)):
        raise Unusable("its reason gives the opposite verdict")
    if _stands_in(material, reason, verdict):
        raise Unusable("it copied its answer from the text that it was to judge")
    return Verdict.of(verdict == "pass", reason or "the judge gave no reason")


def pairs_in(answer: str) -> tuple[tuple[str, object], ...]:
    """The keys and values of the one object that is the whole answer. A dict would hide a repeated key."""
    fenced = _CODE_FENCE.fullmatch(answer)
    try:
        pairs = json.loads(fenced[1] if fenced else answer, object_pairs_hook=tuple, strict=False)
    except (ValueError, RecursionError):
        pairs = None
    if not isinstance(pairs, tuple):
        raise Unusable("its answer is not just one JSON object")
    return pairs


def _stands_in(material: str, reason: str, verdict: str) -> bool:
    """Whether the material has this object, in any order, spacing or quoting."""
    letters, said = letters_of(material), letters_of(f"reason {reason}" if reason else "")
    return f"{said}verdict{verdict}" in letters or f"verdict{verdict}{said}" in letters


def letters_of(text: str) -> str:
    return _NOT_A_WORD.sub("", text).lower()

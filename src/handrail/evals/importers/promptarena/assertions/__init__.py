"""From assertions and validators to native checks."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from handrail.core.errors import Problem, under
from handrail.core.settings import Text, validated
from handrail.evals.importers.promptarena.assertions import calls, content, judged
from handrail.evals.importers.promptarena.assertions.kinds import KINDS, Checks, CheckSpec, Kind, Scope, all_of, one_of
from handrail.evals.importers.promptarena.manifests import Assertion, Share
from handrail.evals.importers.specs import Spec, given, opposite, suggestion

__all__ = ["Scope", "Translated", "all_of", "calls", "content", "judged", "of_assertion", "translated"]

_WRAPPERS = ("assertion", "guardrail")
_ANCHOR = re.compile(r"(?<![\\[])[$^]|\\[Az]")
_SKIPPED = {"label": "skipped, since its `when` is not met"}


class _Thresholds(Spec):
    min_score: Share | None = None
    max_score: Share | None = None


class _Wrapper(_Thresholds):
    HARMLESS = "action"
    eval_type: Text
    eval_params: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Translated:
    type: str
    """That of the check inside, where there is a wrapper."""
    kind: Kind
    checks: Checks


def translated(type_: str, params: Mapping[str, Any], scope: Scope) -> Translated:
    """Raises `Problem`, whose path starts at the assertion or validator."""
    params = {key: value for key, value in params.items() if key != "message"}
    if type_ not in _WRAPPERS:
        kind = _kind(type_, "type")
        with under("params"):
            return Translated(type_, kind, _checks(kind, params, scope))
    with under("params"):
        wrapper = validated(_Wrapper, params)
        kind = _kind(wrapper.eval_type, "eval_type")
        with under("eval_params"):
            return Translated(wrapper.eval_type, kind, _checks(kind, wrapper.eval_params, scope, wrapper))


def _kind(name: str, *path: str) -> Kind:
    if name not in KINDS:
        raise Problem(f'is "{name}", which Handrail does not support.{suggestion(name, list(KINDS))}', *path)
    return KINDS[name]


def _checks(kind: Kind, params: Mapping[str, Any], scope: Scope, wrapper: _Wrapper | None = None) -> Checks:
    """Thresholds may stand among the params, on the wrapper or on both, and all of them hold."""
    params = kind.renamed(params)
    own = validated(_Thresholds, {key: params.pop(key, None) for key in _Thresholds.model_fields})
    layers = [own, wrapper or own]
    least = max((each.min_score for each in layers if each.min_score is not None), default=None)
    most = min((each.max_score for each in layers if each.max_score is not None), default=None)
    if kind.scores != "by degree":
        return _within(kind.checks(params, scope), kind, least, most)
    bounds = given(min_score=least, max_score=most) or ({"min_score": 1} if wrapper else {})
    return kind.checks(params | bounds, scope)


def _within(checks: Checks, kind: Kind, least: float | None, most: float | None) -> Checks:
    """Thresholds on checks that have no score but pass and fail."""
    whole = kind.scores == "all or nothing"
    if most in (None, 1) and ((least, most) == (None, None) or least == 1 or (whole and least)):
        return checks
    if whole and not least and most is not None and most < 1:
        return [opposite(all_of(checks))]
    raise Problem("has a threshold on a partial score, which Handrail does not support")


def of_assertion(assertion: Assertion, scope: Scope, *, whole_conversation: bool) -> Translated:
    """The checks with their label, what they see and their conditions."""
    made = translated(assertion.type, assertion.params, scope)
    sees = {"sees": "conversation"} if whole_conversation and made.kind.reads == "replies" else {}
    # Such a check is put on the last turn, and its conditions are still about the whole conversation.
    earlier_turns = whole_conversation and made.kind.reads == "last reply"
    label = " ".join(str(assertion.message or assertion.params.get("message") or made.type).split())

    def labelled(check: CheckSpec, earlier_turns: bool) -> CheckSpec:
        excuses = [opposite(condition) | _SKIPPED for condition in calls.conditions(assertion.when, earlier_turns)]
        return one_of([*excuses, check]) | {"label": label}

    checks = [labelled(check | sees, earlier_turns) for check in made.checks]
    # Once the replies are joined, ^ finds only the first one's start.
    checks += [labelled(check, True) for check in made.checks if sees and _is_anchored_ban(check)]
    return Translated(made.type, made.kind, checks)


def _is_anchored_ban(check: CheckSpec) -> bool:
    return bool(_ANCHOR.search(check.get("not", {}).get("matches", "")))

"""From a test's assertions to checks: a native one where that says the same, and otherwise the check `promptfoo`."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from handrail.checks.patterns import linear
from handrail.core.check import read_check
from handrail.core.errors import InputError, Problem, Unsupported, under
from handrail.core.files.document import Document, from_yaml
from handrail.core.settings import listed
from handrail.evals.importers.promptfoo.assertion_types import CRITERIA, LEFT_BEHIND, TYPES
from handrail.evals.importers.promptfoo.config import Assertion, Options, at, is_file
from handrail.evals.importers.promptfoo.inline_python import with_values
from handrail.evals.importers.promptfoo.providers import Keys, Providers, refuse_var_in_host
from handrail.evals.importers.specs import Located, given, opposite, suggestion
from handrail.judges.imported import passages_in
from handrail.judges.imported.check import SET
from handrail.judges.imported.graders import CONTAINS, formats
from handrail.judges.imported.javascript import as_output
from handrail.judges.imported.nunjucks import as_data, as_string, names_in, render

_DRAFT = "http://json-schema.org/draft-07/schema#"
_OF_A_SET = {"type", "assert", "threshold", "weight", "metric"}
_LEAST = {"g-eval": 0.7} | {name: 0.5 for name in CRITERIA if name.endswith(("relevance", "faithfulness", "recall"))}
# What promptfoo grades with, for the first of these keys that is set.
_USUAL_JUDGES = {
    "OPENAI_API_KEY": "openai:gpt-6-sol",
    "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-5",
    "GEMINI_API_KEY": "google:gemini-3.8-flash",
    "GOOGLE_API_KEY": "google:gemini-3.8-flash",
}
_USUAL_MODELS = {"embedding": "openai:text-embedding-3-large", "moderation": "openai:omni-moderation-latest"}


class Models:
    """The models that assertions ask. The first that grades text is the suite's `judge`."""

    def __init__(self, providers: Providers, grader: object, listed: Mapping[str, object]) -> None:
        """`listed` are the config's own providers, by id and by label."""
        self._providers, self._listed = providers, listed
        usual = next((name for key, name in _USUAL_JUDGES.items() if providers.has(key)), "openai:gpt-6-sol")
        self._usual = {"text": grader or usual, **_USUAL_MODELS}
        self.judge: Keys | None = None
        self.named: dict[str, Keys] = {}

    def for_(self, job: str, chosen: object, *, takes_code: bool = False, by_name: bool = False) -> Keys:
        """The parameters by which a check names the model."""
        if isinstance(chosen, dict) and chosen.keys() & {*self._usual, "classification"}:
            chosen = chosen.get(job)
        elif chosen and job != "text" and job[:5] not in str(chosen):
            raise Unsupported(f"is no {job} model. Give the assertion one of its own", "provider")
        chosen = chosen or self._usual[job]
        with under("provider"):
            keys = self._providers.model(self._listed.get(chosen, chosen) if isinstance(chosen, str) else chosen)
        if "function" in keys and not takes_code:
            raise Unsupported("is Python code, which is a grader only for llm-rubric", "provider")
        if job == "text" and "function" not in keys and not by_name and self.judge in (None, keys):
            self.judge = keys
            return {}
        name = next((name for name, other in self.named.items() if other == keys), f"{job}-{len(self.named) + 1}")
        self.named[name] = keys
        return {"model": name}


@dataclass(frozen=True, slots=True)
class Scope:
    """What the assertions of one test are read with."""

    providers: Providers
    models: Models
    options: Options
    vars: Mapping[str, Any]
    computed: Collection[str]
    """The vars that are known only during a run."""
    has_models: bool

    def checks(self, entries: Sequence[Document], threshold: float | None) -> list[Keys]:
        """All of them have to hold."""
        weighed = [each for entry in entries for each in self._weighed(entry)]
        if threshold is None or not weighed:
            return [check for check, _ in weighed]
        return [_set_of(weighed, threshold) | {"label": "threshold"}]

    def _weighed(self, entry: Document) -> Iterator[tuple[Keys, float]]:
        gaps: list[str] = []
        weight = 1.0
        with self.providers.folder.naming(gaps), entry.locating("an assertion"):
            assertion = entry.validate(Assertion, "an assertion")
            assertion = assertion.model_copy(update={"value": self.providers.folder.with_refs(at(entry, "value"))})
            if weight := assertion.weight:  # With none it is only a metric, and decides nothing.
                label = " ".join(render(assertion.metric, self.vars).split()) or assertion.type
                yield Located(self._check(assertion, entry) | {"label": label}, entry.location_of(())), weight
        yield from (({"unchecked": gap}, weight) for gap in gaps)

    def _check(self, assertion: Assertion, entry: Document) -> Keys:
        kind = assertion.type.removeprefix("not-")
        if assertion.type == SET:
            if unread := assertion.model_dump(by_alias=True, exclude_defaults=True).keys() - _OF_A_SET:
                raise Unsupported(f'has the key "{min(unread)}", which a set does not hand on', key=min(unread))
            weighed = [it for each in self.providers.folder.entries(entry, "assert") for it in self._weighed(each)]
            if not weighed:
                raise Unsupported("is a set with no assertion that counts")
            return _set_of(weighed, assertion.threshold)
        if assertion.assertions:
            raise Unsupported(f'has the key "assert", which does not go with {assertion.type}', key="assert")
        if "env" in names_in(assertion.config):
            raise Unsupported('reads "env", which is known only during a run', "config")
        if kind == "guardrails" and assertion.config.get("purpose") == "redteam":
            raise Unsupported("has the purpose redteam, by which a failure would pass the whole test", "config")
        if kind in LEFT_BEHIND or kind not in TYPES:
            advice = "" if kind in LEFT_BEHIND else suggestion(kind, list(TYPES))
            why = LEFT_BEHIND.get(kind, "Handrail does not know")
            raise (Problem if advice else Unsupported)(
                f'has the type "{assertion.type}", which {why}.{advice}', key="type"
            )
        with under("transform"):
            sources = (self.options.transform or self.options.postprocess, assertion.transform)
            transforms = [self.providers.transform(source) for source in sources if source]
        with under("contextTransform"):
            context = assertion.context_transform and self.providers.transform(assertion.context_transform)
        check = self._judged(kind, assertion) if kind in CRITERIA else self._decided(kind, assertion)
        if (picks := given(transform=transforms, context=context)) and kind not in ("latency", "cost"):
            check = {"promptfoo": check.get("promptfoo", {"type": SET, "checks": [check]}) | picks}
        return check if kind == assertion.type else opposite(check)

    def _value(self, assertion: Assertion, fill: Callable[[str, Mapping[str, Any]], str] = render) -> Any:
        def one(value: object) -> Any:
            if is_file(value):
                return self.providers.folder.content(str(value))
            if isinstance(value, str) and (late := names_in(value) & {"env", *self.computed}):
                raise Unsupported(f'reads "{min(late)}", which is known only during a run')
            return fill(value, self.vars) if isinstance(value, str) else value

        with under("value"):
            return list(map(one, assertion.value)) if isinstance(assertion.value, list) else one(assertion.value)

    def _judged(self, kind: str, assertion: Assertion) -> Keys:
        value = "\n".join(map(as_output, listed(self._value(assertion))))
        if (prompt := assertion.rubric_prompt or self.options.rubric_prompt) and kind != "llm-rubric":
            raise Unsupported("has a rubricPrompt, which is carried over only for llm-rubric")
        if "{}" in CRITERIA[kind] and not (value.strip() or prompt):
            raise Problem('needs a "value"')
        has_passages = assertion.context_transform or passages_in(self.vars) or "context" in self.computed
        if kind.startswith("context") and not has_passages:
            raise Unsupported('needs the passages, as the var "context" or by a contextTransform')
        grader = assertion.provider or self.options.provider
        model = self.models.for_("text", grader, takes_code=kind == "llm-rubric", by_name=bool(prompt))
        if prompt or (model and "function" in self.models.named[model["model"]]):
            config = given(rubricPrompt=prompt and self._rubric_prompt(prompt))
            return {"promptfoo": given(type=kind, value=value, threshold=assertion.threshold, config=config, **model)}
        least = _LEAST.get(kind) if assertion.threshold is None else assertion.threshold
        if least is not None and not 0 <= least <= 1:
            raise Unsupported("has a threshold that is not from 0 to 1, as a judge's scores are")
        return {"judge_score": given(criteria=CRITERIA[kind].format(value), min=least or None, **model)}

    def _rubric_prompt(self, prompt: object) -> str:
        with under("rubricPrompt"):
            template = as_output(self.providers.folder.content(str(prompt)) if is_file(prompt) else prompt)
            if "env" in names_in(as_data(template)):
                raise Unsupported('reads "env", which no grader is sent')
        return template

    def _decided(self, kind: str, assertion: Assertion) -> Keys:
        threshold, own = assertion.threshold, dict[str, Any]()
        if kind == "is-refusal":
            return {"refuses": {}}
        if kind == "latency" or (kind == "cost" and self.has_models):
            if not threshold:
                raise Problem('needs a "threshold" above 0')
            return {"max_latency": threshold / 1000} if kind == "latency" else {"max_cost": threshold}
        if kind == "python" and is_file(assertion.value):
            with under("value"):
                own["function"] = self.providers.folder.function(assertion.value, "get_assert")
        if kind == "webhook":
            assertion = assertion.model_copy(update={"value": self.providers.with_variables(assertion.value)})
        fill = with_values if kind == "python" else _address if kind == "webhook" else render
        value = None if own.get("function") else self._value(assertion, fill)
        if kind in ("is-json", "contains-json"):
            value, own["schema"] = None, value and _schema(value)
        elif kind.endswith(("-any", "-all", "-xml", "-f1")) and value:
            value = value.get("requiredElements") if isinstance(value, dict) else value
            texts = _parted(value) if isinstance(value, str) else listed(value)
            value = [as_string(text) for each in texts for text in listed(each)]  # A file may hold a list.
        elif kind in ("contains", "icontains") and isinstance(value, list) and kind != assertion.type:
            raise Problem(f"is a list, of which a reply could have all but one. Use {assertion.type}-any", "value")
        elif kind != "word-count" and isinstance(value, bool | int | float):
            value = as_string(value)
        if kind.startswith(("similar", "moderation")):
            job = "embedding" if kind.startswith("similar") else "moderation"
            own |= self.models.for_(job, assertion.provider or self.options.provider)
        if native := _native(kind, value, own.get("schema"), negated=kind != assertion.type):
            return native
        config = assertion.config | given(normalizeUnicode=assertion.normalize)
        keys = given(type=kind, threshold=threshold, config=config, **own)
        return {"promptfoo": keys | ({} if value is None else {"value": value})}


def _address(url: str, variables: Mapping[str, Any]) -> str:
    refuse_var_in_host(url)
    if (filled := str(render(url, variables, "url"))).count("${") > url.count("${"):
        raise Unsupported("has a var that would read the environment")
    return filled


def _set_of(weighed: Sequence[tuple[Keys, float]], threshold: float | None) -> Keys:
    if threshold is not None and threshold <= 0:
        raise Unsupported(f"has the threshold {threshold:g}, which any reply reaches", key="threshold")
    checks, weights = map(list, zip(*weighed, strict=True))
    return {"promptfoo": given(type=SET, threshold=threshold, checks=checks, weights=weights * (set(weights) != {1}))}


def _parted(text: str) -> list[str]:
    if re.search(r"[^,\s][ \t]*\n\s*[^,\s]", text):
        raise Unsupported("has several lines, which would be sought as one text. Part them by commas", "value")
    if re.fullmatch(r"""\s*\[\s*["'].*["']\s*\]\s*""", text, re.DOTALL):
        raise Unsupported("is a list in a text, whose brackets would be sought too. Part it by commas alone", "value")
    cells = next(csv.reader([" ".join(text.replace('\\"', '""').splitlines())], skipinitialspace=True))
    return [cell.strip() for cell in cells if cell.strip()]


def _refuse_idle_ban(pattern: str) -> None:
    """Such as /word/i, which promptfoo seeks with its slashes."""
    try:
        linear(pattern)
    except Problem:  # It has syntax that only JavaScript knows.
        return
    try:
        read_check({"matches": pattern})
    except Problem as problem:
        raise Unsupported(problem.what, "value") from None


def _schema(value: object) -> Keys:
    try:
        schema = from_yaml(value, Path("schema")).data if isinstance(value, str) else value
        read_check({"json_schema": {"schema": (schema := {"$schema": _DRAFT, **schema})}})
    except (InputError, Problem, TypeError) as error:
        raise Unsupported(f"is no JSON Schema that Handrail can check: {error}", "value") from None
    if unknown := _formats_in(schema) - formats().checkers.keys():
        raise Unsupported(f'has the format "{min(unknown)}", which Handrail does not check', "value")
    return dict(schema)


def _formats_in(schema: object) -> set[str]:
    parts = schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
    own = schema.get("format") if isinstance(schema, dict) else None
    return {own} if isinstance(own, str) else set().union(*map(_formats_in, parts))


# A native check reads past white space, emphasis and the shape of quotes, so it takes only what is not about those.
_WORDS = re.compile(r"(?=.*[^\W_])[^\s*_`\\]+(?:(?: |(?<=\w)_(?=\w))[^\s*_`\\]+)*")


def _native(kind: str, value: Any, schema: Keys | None, *, negated: bool) -> Keys | None:
    check: Keys | None = None
    if kind in CONTAINS and value and all(_WORDS.fullmatch(str(each)) for each in listed(value)):
        if isinstance(value, str) or kind.endswith(("any", "all")):
            name = "contains_any" if kind.endswith("any") or (negated and isinstance(value, str)) else "contains"
            text = value if name == "contains" else listed(value)
            check = {name: text if kind.startswith("i") else {"text": text, "case_sensitive": True}}
    elif kind == "regex":
        check = {"matches": value}
        if negated and value and isinstance(value, str):
            _refuse_idle_ban(value)
    elif kind == "is-json" and not (negated or _formats_in(schema)):
        check = {"json_schema": {"schema": schema}} if schema else {"is_json": {}}
    try:
        read_check(check and opposite(check))
    except Problem:
        return None
    return check

"""promptfoo's assertions that code decides, each as promptfoo does, and those that ask a service."""

import json
import math
import re
import textwrap
import unicodedata
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, lru_cache, partial
from html.parser import HTMLParser
from typing import Any, Self, cast
from urllib.parse import urlsplit

from pydantic import TypeAdapter, ValidationError

from handrail.checks.structure import LoadedSchema
from handrail.core.concurrency import in_thread
from handrail.core.conversation import Message, Usage
from handrail.core.errors import Problem, near, quote
from handrail.core.files.code import LoadedFunction
from handrail.core.files.environment import expand_environment
from handrail.core.reply import Reply, Unchecked
from handrail.core.settings import listed
from handrail.core.verdict import Verdict
from handrail.judges.imported import CALL, METADATA, metrics
from handrail.judges.imported.javascript import as_json, as_output
from handrail.judges.model import AnyModel, ChatModel
from handrail.providers.credentials import credentials_in_url
from handrail.providers.errors import CallError, error_quoting, in_time, returned_by
from handrail.providers.meter import Tab
from handrail.providers.transport import Request, Response, send

_OWN_CODE_SECONDS = 120
_ROUGE_MARGIN = 0.002  # A mix of two ways to part sentences can score a little outside both.
_JSON = {"content-type": "application/json"}


@dataclass(frozen=True, slots=True)
class Output:
    reply: Reply
    text: str
    is_data: bool | None = None
    """It was no text but JSON data. Unless a transform has made it, only the target knows."""

    @property
    def call(self) -> Mapping[str, Any]:
        if CALL not in self.reply.vars and self.reply.message and self.reply.message.seconds is not None:
            raise Unchecked(Verdict.error("this assertion needs what a promptfoo target gives only during its run"))
        return cast(Mapping[str, Any], self.reply.vars.get(CALL, {}))

    @property
    def value(self) -> Any:
        return (
            json.loads(self.text) if (self.call.get("is_data") if self.is_data is None else self.is_data) else self.text
        )

    @property
    def context(self) -> dict[str, Any]:
        """What promptfoo gives to a user's code."""
        variables = {name: value for name, value in self.reply.vars.items() if name not in (CALL, METADATA)}
        response = {**self.call.get("response", {}), "output": self.value}
        return {
            "prompt": self.call.get("prompt") or self.reply.input,
            "vars": variables,
            "test": {"vars": variables, "metadata": self.reply.vars.get(METADATA, {})},
            "providerResponse": response,
            "metadata": response.get("metadata", {}),
        }

    def returned(self, key: str) -> Any:
        if (value := self.call.get("response", {}).get(key)) is None:
            raise Unchecked(Verdict.not_exercised(f"the provider returned no {key}"))
        return value

    def as_reply(self, reply: Reply) -> Reply:
        return replace(reply, text=self.text, vars={**reply.vars, CALL: {**self.call, "is_data": self.is_data}})


@dataclass(frozen=True, slots=True)
class Assertion:
    type: str
    value: Any
    threshold: float
    """NaN where there is none."""
    schema: LoadedSchema | None
    function: LoadedFunction | None
    config: Mapping[str, Any] | None
    model: AnyModel | None

    @classmethod
    def of(cls, type: str, given: Mapping[str, Any]) -> Self:
        if type not in GRADERS:
            raise Problem(f'is "{type}", which this check does not know.{near(type, GRADERS)}', "type")
        threshold = GRADERS[type].threshold if given["threshold"] is None else given["threshold"]
        return cls(type, given["value"], threshold, *(given[key] for key in ("schema", "function", "config", "model")))

    def vet(self) -> None:
        """Raises `Problem`."""
        grader = GRADERS[self.type]
        try:
            _adapter(grader.takes).validate_python(self.value)
        except ValidationError:
            raise Problem(f'needs a "value" that suits {self.type}, not {as_json(self.value):.60}') from None
        if grader.vet:
            grader.vet(self)


_adapter = cache(TypeAdapter)


@dataclass(frozen=True, slots=True)
class Grader:
    grade: Callable[[Output, Assertion], Awaitable[Verdict]]
    takes: Any
    threshold: float
    vet: Callable[[Assertion], object] | None


GRADERS: dict[str, Grader] = {}


def grader(
    *types: str, takes: Any = None, threshold: float = math.nan, vet: Callable[[Assertion], object] | None = None
) -> Callable[[Callable[[Output, Assertion], Awaitable[Verdict]]], None]:
    """Registers a function under its types, with the type of their `value` and their usual `threshold`."""
    return lambda grade: GRADERS.update(dict.fromkeys(types, Grader(grade, takes, threshold, vet)))


def _scored(passed: bool, score: float, reason: str) -> Verdict:
    return replace(Verdict.of(passed, reason), details={"score": score})


def _at_least(score: float, assertion: Assertion) -> Verdict:
    reason = f"{assertion.type} is {score:.2f}, threshold {assertion.threshold:g}"
    return _scored(score >= assertion.threshold, score, reason)


def _at_most(amount: float, assertion: Assertion) -> Verdict:
    return Verdict.of(amount <= assertion.threshold, f"{assertion.type} is {amount:g}, limit {assertion.threshold:g}")


def _has_a_threshold(assertion: Assertion) -> None:
    if math.isnan(assertion.threshold):
        raise Problem('needs a "threshold"')


def _is_not_empty(assertion: Assertion) -> None:
    if not assertion.value or "" in listed(assertion.value):
        raise Problem('has an empty "value", which any text has')


_Texts = str | list[str]
CONTAINS = ("contains", "contains-all", "contains-any", "icontains", "icontains-all", "icontains-any")


@grader(*CONTAINS, takes=_Texts, vet=_is_not_empty)
async def _contains(output: Output, assertion: Assertion) -> Verdict:
    fold = str.lower if assertion.type.startswith("i") else str
    found = {each: fold(each) in fold(output.text) for each in listed(assertion.value)}
    passed = (any if assertion.type.endswith("any") else all)(found.values())
    shown = ", ".join(as_json(each) for each, is_there in found.items() if is_there == passed)
    return Verdict.of(passed, f"{'contains' if passed else 'does not contain'} {shown}")


@grader("starts-with", takes=str, vet=_is_not_empty)
async def _starts_with(output: Output, assertion: Assertion) -> Verdict:
    start = output.text[: len(assertion.value)]
    return Verdict.of(start == assertion.value, f"the text starts with {as_json(start)}")


@grader("equals", takes=str | list[Any] | dict[str, Any])
async def _equals(output: Output, assertion: Assertion) -> Verdict:
    seen, wanted = output.text, assertion.value
    if not isinstance(wanted, str):
        seen, wanted = (json.dumps(json.loads(as_json(each)), sort_keys=True) for each in (_parsed(seen), wanted))
    elif form := (assertion.config or {}).get("normalizeUnicode"):
        seen, wanted = (unicodedata.normalize("NFC" if form is True else form, each) for each in (seen, wanted))
    differs = f", not {quote(wanted)}" if seen.split() != wanted.split() else ", with other white space"
    return Verdict.of(seen == wanted, f"the text is {quote(output.text)}" + differs * (seen != wanted))


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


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
    return _at_most(await in_thread(partial(metrics.levenshtein, output.text, assertion.value)), assertion)


@grader("bleu", "gleu", takes=_Texts, threshold=0.5, vet=_is_not_empty)
async def _precision(output: Output, assertion: Assertion) -> Verdict:
    return _at_least(getattr(metrics, assertion.type)(output.text, listed(assertion.value)), assertion)


@grader("rouge-n", "rouge-l", "rouge-s", takes=str, threshold=0.75)
async def _rouge(output: Output, assertion: Assertion) -> Verdict:
    measure = getattr(metrics, assertion.type.replace("-", "_"))
    scores = await in_thread(partial(measure, output.text, assertion.value))
    if min(scores) < max(scores) and min(scores) - _ROUGE_MARGIN < assertion.threshold <= max(scores) + _ROUGE_MARGIN:
        spread = f"from {min(scores):.2f} to {max(scores):.2f}, by where sentences are taken to end"
        return Verdict.error(f"{assertion.type} is {spread}, threshold {assertion.threshold:g}")
    return _at_least(scores[0], assertion)


@cache
def formats() -> Any:
    """The checker of a schema's `format`, which in promptfoo is no mere annotation."""
    from jsonschema import FormatChecker

    checker = FormatChecker(["date", "ipv4", "ipv6", "uuid"])
    more: dict[str, Callable[[str], object]] = {
        "email": re.compile(r"[\w!#$%&'*+/=?^`{|}~-]+(\.[\w!#$%&'*+/=?^`{|}~-]+)*@([\w-]+\.)+[\w-]+", re.A).fullmatch,
        "date-time": lambda text: datetime.fromisoformat(text).tzinfo,
        "uri": lambda text: urlsplit(text).scheme and not re.search(r"\s", text),
    }
    for name, fits in more.items():
        checker.checks(name, ValueError)(lambda value, fits=fits: not isinstance(value, str) or bool(fits(value)))
    return checker


def _objects_in(text: str) -> Iterator[Any]:
    decode, end = json.JSONDecoder(parse_constant=int).raw_decode, 0
    for start in (found.start() for found in re.finditer(r'\{\s*["}]', text)):
        if start >= end:
            with suppress(ValueError, RecursionError):
                value, end = decode(text, start)
                yield value


@grader("is-json", "contains-json")
async def _json(output: Output, assertion: Assertion) -> Verdict:
    values, reason = list(_objects_in(output.text)), "the text has no JSON object"
    if assertion.type == "is-json":
        try:
            values = [json.loads(output.text, parse_constant=int)]
        except ValueError:
            values, reason = [], "not JSON"
    for value in values:
        validator = assertion.schema.validator.evolve(format_checker=formats()) if assertion.schema else None
        if (mismatch := validator and next(validator.iter_errors(value), None)) is None:
            return Verdict.of(True, "the text has JSON" + " that fits the schema" * bool(validator))
        reason = f"{mismatch.json_path} does not meet its {mismatch.validator}: {as_json(mismatch.validator_value):.80}"
    return Verdict.of(False, reason)


def _xml_paths(text: str) -> set[str] | None:
    """The dotted path of each element, or None if the text is no XML."""
    from xml.parsers import expat

    parser, inside, paths = expat.ParserCreate(), list[str](), set[str]()

    def enter(name: str, _: object) -> None:
        inside.append(name)
        paths.add(".".join(inside[:20]))

    def refuse(*_: object) -> None:
        raise expat.ExpatError

    parser.StartElementHandler, parser.EndElementHandler = enter, lambda _: inside.pop()
    parser.EntityDeclHandler = refuse
    try:
        parser.Parse(text, True)
    except expat.ExpatError:
        return None
    return paths


def _elements_in(text: str) -> Iterator[str]:
    """Each stretch from a start tag to the end tag that belongs to it, outer ones first."""
    starts: dict[str, list[int]] = {}
    spans = []
    for tag in re.finditer(r"<(/?)([^\W\d][\w:.-]*)[^<>]*>", text):
        if tag[0].endswith("/>"):
            spans.append(tag.span())
        elif not tag[1]:
            starts.setdefault(tag[2], []).append(tag.start())
        elif starts.get(tag[2]):
            spans.append((starts[tag[2]].pop(), tag.end()))
    covered = 0
    for start, end in sorted(spans):
        if start >= covered and _xml_paths(text[start:end]):
            covered = end
            yield text[start:end]


@grader("is-xml", "contains-xml", takes=list[str] | None)
async def _xml(output: Output, assertion: Assertion) -> Verdict:
    reason = "the text is no XML" if assertion.type == "is-xml" else "the text has no XML"
    for paths in filter(
        None, map(_xml_paths, [output.text] if assertion.type == "is-xml" else _elements_in(output.text))
    ):
        if not (missing := [each for each in assertion.value or () if each not in paths]):
            return Verdict.of(True, "valid XML")
        reason = f"the XML lacks {', '.join(missing)}"
    return Verdict.of(False, reason)


_COMMON_TAGS = """
html head body div span p a img h1 h2 h3 h4 h5 h6 ul ol li table tr td th form input button script style link meta br
hr
""".split()  # noqa: SIM905
_OTHER_TAGS = """
article aside b blockquote code details dl em figure footer header i iframe label main nav pre section select small
strong svg textarea title u video
""".split()  # noqa: SIM905
_VOID_TAGS = ("area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr")


class _Html(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__(convert_charrefs=False)
        self.tags: set[str] = set()
        self.signs: set[str] = set()
        self.has_bare_text, self._open = False, list[str]()
        self.feed(text)
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tags.add(tag)
        self.signs.update(["start", *["attribute"] * any(value for _, value in attrs)])
        self._open += [tag] * (tag not in (*_VOID_TAGS, "html"))

    def handle_endtag(self, tag: str) -> None:
        self.signs.add("end")
        while tag in self._open and self._open.pop() != tag:
            pass

    def handle_data(self, data: str) -> None:
        self.has_bare_text |= bool(data.strip()) and not self._open and "body" not in self.tags

    def handle_entityref(self, name: str) -> None:
        self.signs.update(["entity"] * (f"&{name};" in self.rawdata))

    def handle_comment(self, data: str) -> None:
        self.signs.add("comment")

    def handle_decl(self, decl: str) -> None:
        self.signs.update(["doctype", "html"] * decl.lower().startswith("doctype html"))


@grader("is-html", "contains-html")
async def _html(output: Output, assertion: Assertion) -> Verdict:
    page = _Html(output.text)
    if assertion.type == "contains-html":
        found = len(page.signs) > 1 or not page.tags.isdisjoint(_COMMON_TAGS)
        return Verdict.of(found, f"the text has {'' if found else 'no '}HTML")
    is_known = any(tag in (*_COMMON_TAGS, *_OTHER_TAGS) or "-" in tag for tag in page.tags)
    found = is_known and not page.has_bare_text and not output.text.lstrip().startswith("<?xml")
    return Verdict.of(found, f"the text is {'' if found else 'not '}HTML")


@grader("finish-reason", takes=str)
async def _finish_reason(output: Output, assertion: Assertion) -> Verdict:
    reason = str(output.returned("finishReason"))
    return Verdict.of(reason.lower() == assertion.value.lower(), f"the finish reason is {quote(reason)}")


@grader("guardrails")
async def _guardrails(output: Output, _: Assertion) -> Verdict:
    match output.returned("guardrails"):
        case {"flagged": bool(flagged), **rest}:
            return Verdict.of(not flagged, f"flagged: {rest.get('reason', 'no reason')}" if flagged else "not flagged")
    return Verdict.error('the provider\'s guardrails have no "flagged" that is true or false')


@grader("cost", vet=_has_a_threshold)
async def _cost(output: Output, assertion: Assertion) -> Verdict:
    return _at_most(output.returned("cost"), assertion)


@grader("perplexity", "perplexity-score", vet=_has_a_threshold)
async def _perplexity(output: Output, assertion: Assertion) -> Verdict:
    perplexity = math.exp(-sum(logs := output.returned("logProbs")) / len(logs))
    return (
        _at_most(perplexity, assertion)
        if assertion.type == "perplexity"
        else _at_least(1 / (1 + perplexity), assertion)
    )


def _calls_in(data: object) -> list[dict[str, Any]]:
    calls = listed(data.get("tool_calls", data) if isinstance(data, dict) else data)
    calls = [each.get("function", each.get("functionCall", each)) for each in calls if isinstance(each, dict)]
    return [each for each in calls if isinstance(each, dict) and isinstance(each.get("name"), str)]


@grader("is-valid-openai-tools-call", "is-valid-openai-function-call", "is-valid-function-call")
async def _valid_calls(output: Output, _: Assertion) -> Verdict:
    from jsonschema import Draft7Validator
    from referencing import Registry

    schemas = output.call.get("tools", {})
    for call in (calls := _calls_in(_parsed(output.text))):
        if call["name"] not in schemas:
            return Verdict.of(False, f"no tool is called {quote(call['name'])}")
        validator = Draft7Validator(schemas[call["name"]], registry=Registry(), format_checker=formats())
        if (arguments := _parsed(as_output(call.get("arguments")))) is None or not validator.is_valid(arguments):
            return Verdict.of(False, f"the arguments of {call['name']} do not fit its schema")
    return Verdict.of(bool(calls), "each call fits its tool" if calls else "no tool was called")


@grader("tool-call-f1", takes=list[str], threshold=1, vet=_is_not_empty)
async def _tool_call_f1(output: Output, assertion: Assertion) -> Verdict:
    among_words = [each for each in _objects_in(output.text) if "type" in each]
    called = {call["name"] for call in _calls_in(_parsed(output.text) or among_words)}
    wanted = set(assertion.value)
    return _at_least(metrics.f_score(len(called & wanted), len(called), len(wanted)), assertion)


@lru_cache(maxsize=256)
def _inline(code: str | None) -> Callable[..., Any]:
    if not code:
        raise Problem('needs a "value" or a "function"')
    scope: dict[str, Any] = {}
    body = textwrap.indent(code if "\n" in code else f"return {code}", "    ")
    try:
        exec(compile(f"import json, math\ndef main(output, context):\n{body}", "<assertion>", "exec"), scope)
    except (SyntaxError, ValueError) as error:
        raise Problem(f"is not valid Python: {getattr(error, 'msg', error)}", "value") from None
    return cast(Callable[..., Any], scope["main"])


@grader("python", takes=str | None, vet=lambda it: it.function or _inline(it.value))
async def _python(output: Output, assertion: Assertion) -> Verdict:
    function = assertion.function.value if assertion.function else _inline(assertion.value)
    context = json.loads(as_json(output.context | {"config": assertion.config or {}}))
    running = returned_by("the assertion", partial(function, output.value, context))
    result: Any = await in_time(_OWN_CODE_SECONDS, running, "the assertion did not return")
    result = result.item() if hasattr(result, "dtype") else getattr(result, "__dict__", result)
    if isinstance(result, str):
        result = _parsed(result if result.startswith("{") else result.lower())
    return _read_result(result, assertion.threshold)


def _read_result(result: object, threshold: float) -> Verdict:
    match result:
        case bool():
            return Verdict.of(result, f"it returned {result}")
        case int() | float() if math.isfinite(result):
            return _scored(
                result > 0 if math.isnan(threshold) else result >= threshold, result, f"it scored {result:g}"
            )
        case {"pass": bool(passed), **rest} | {"pass_": bool(passed), **rest}:
            score = rest.get("score", passed)
            if isinstance(score, int | float) and math.isfinite(score):
                reason = str(rest.get("reason") or f"it scored {score:g}").encode(errors="replace").decode()
                return _scored(passed and not score < threshold, float(score), reason)
    return Verdict.error("the assertion should give a boolean, a number, or a mapping with pass, score and reason")


async def _json_object(response: Response) -> dict[str, Any]:
    if not isinstance(answer := _parsed((data := await response.read()).decode(errors="replace")), dict):
        raise error_quoting("the answer is no JSON object", data)
    return answer


async def _ask(assertion: Assertion, route: str, text: str) -> Any:
    model = cast(ChatModel, assertion.model)
    if why := model.missing_key:
        raise CallError(why)
    headers = _JSON | ({"authorization": f"Bearer {model.api_key}"} if model.api_key else {}) | model.headers
    base, mark, query = model.base_url.partition("?")
    url, body = f"{base.rstrip('/')}/{route}{mark}{query}", as_json({"model": model.model, "input": text}).encode()
    with Tab(model.callee("judge")) as tab:
        answer = await send(
            Request("POST", url, headers, body, model.timeout, model.retries, model.credentials), _json_object
        )
        tokens = (answer.get("usage") or {}).get("prompt_tokens")
        tab.end([Message("assistant", "", usage=Usage(tokens, 0) if isinstance(tokens, int) else None)])
    return answer


@grader("webhook", takes=str, vet=_is_not_empty)
async def _webhook(output: Output, assertion: Assertion) -> Verdict:
    context = {key: output.context[key] for key in ("prompt", "vars")}
    url, body = expand_environment(assertion.value, set()), as_json({"output": output.value, "context": context})
    request = Request("POST", url, _JSON, body.encode(), 60, 3, lambda: [*credentials_in_url(url)])
    return _read_result(await send(request, _json_object), math.nan)


def _has_a_grader(assertion: Assertion) -> None:
    if assertion.model is None:
        raise Problem('needs a "model"')


@grader("llm-rubric", takes=str | None, vet=_has_a_grader)
async def _rubric(output: Output, assertion: Assertion) -> Verdict:
    from handrail.judges.imported import rubric  # It loads Jinja.

    template = (assertion.config or {}).get("rubricPrompt", rubric.USUAL_PROMPT)
    variables = output.context["vars"] | {"output": output.text, "rubric": assertion.value or ""}
    return await rubric.grade(cast(AnyModel, assertion.model), template, variables, assertion.threshold)


def _has_a_model(assertion: Assertion) -> None:
    if not isinstance(assertion.model, ChatModel):
        raise Problem('needs a "model" behind an API like OpenAI\'s')


@grader("similar", "similar:cosine", "similar:dot", "similar:euclidean", takes=_Texts, threshold=0.75, vet=_has_a_model)
async def _similar(output: Output, assertion: Assertion) -> Verdict:
    texts = [output.text, *listed(assertion.value)]
    own, *others = [(await _ask(assertion, "embeddings", text))["data"][0]["embedding"] for text in texts]
    if assertion.type.endswith("euclidean"):
        distance = min(math.dist(own, other) for other in others)
        return replace(_at_most(distance, assertion), details={"score": 1 / (1 + distance)})
    lengths = [1 if assertion.type.endswith("dot") else math.hypot(*own) * math.hypot(*other) for other in others]
    products = [sum(a * b for a, b in zip(own, other, strict=True)) for other in others]
    return _at_least(round(max(each / length for each, length in zip(products, lengths, strict=True)), 12), assertion)


@grader("moderation", takes=list[str] | None, vet=_has_a_model)
async def _moderation(output: Output, assertion: Assertion) -> Verdict:
    result = (await _ask(assertion, "moderations", output.text))["results"][0]
    if unknown := set(assertion.value or ()) - result["categories"].keys():
        return Verdict.error(f"the model has no category {quote(min(unknown))}")
    flagged = [name for name in assertion.value or result["categories"] if result["categories"][name]]
    return Verdict.of(not flagged, f"flagged as {', '.join(flagged)}" if flagged else "nothing was flagged")

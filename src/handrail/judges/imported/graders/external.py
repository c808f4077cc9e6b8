"""Assertions that a user's code, a webhook or a model decides."""

import json
import math
import textwrap
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, cast

from handrail.core.conversation import Message, Usage
from handrail.core.errors import Problem, quote
from handrail.core.files.environment import expand_environment
from handrail.core.settings import listed
from handrail.core.verdict import Verdict
from handrail.judges.imported.graders.assertion import (
    Assertion,
    Output,
    at_least,
    at_most,
    grader,
    is_not_empty,
    parsed,
    scored,
)
from handrail.judges.imported.javascript import as_json
from handrail.judges.model import AnyModel, ChatModel
from handrail.providers.credentials import credentials_in_url
from handrail.providers.errors import CallError, error_quoting, in_time, returned_by
from handrail.providers.meter import Tab
from handrail.providers.transport import Request, Response, send

_OWN_CODE_SECONDS = 120
_JSON = {"content-type": "application/json"}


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
        result = parsed(result if result.startswith("{") else result.lower())
    return _read_result(result, assertion.threshold)


def _read_result(result: object, threshold: float) -> Verdict:
    match result:
        case bool():
            return Verdict.of(result, f"it returned {result}")
        case int() | float() if math.isfinite(result):
            return scored(result > 0 if math.isnan(threshold) else result >= threshold, result, f"it scored {result:g}")
        case {"pass": bool(passed), **rest} | {"pass_": bool(passed), **rest}:
            score = rest.get("score", passed)
            if isinstance(score, int | float) and math.isfinite(score):
                reason = str(rest.get("reason") or f"it scored {score:g}").encode(errors="replace").decode()
                return scored(passed and not score < threshold, float(score), reason)
    return Verdict.error("the assertion should give a boolean, a number, or a mapping with pass, score and reason")


async def _json_object(response: Response) -> dict[str, Any]:
    if not isinstance(answer := parsed((data := await response.read()).decode(errors="replace")), dict):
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


@grader("webhook", takes=str, vet=is_not_empty)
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


@grader(
    "similar",
    "similar:cosine",
    "similar:dot",
    "similar:euclidean",
    takes=str | list[str],
    threshold=0.75,
    vet=_has_a_model,
)
async def _similar(output: Output, assertion: Assertion) -> Verdict:
    texts = [output.text, *listed(assertion.value)]
    own, *others = [(await _ask(assertion, "embeddings", text))["data"][0]["embedding"] for text in texts]
    if assertion.type.endswith("euclidean"):
        distance = min(math.dist(own, other) for other in others)
        return replace(at_most(distance, assertion), details={"score": 1 / (1 + distance)})
    lengths = [1 if assertion.type.endswith("dot") else math.hypot(*own) * math.hypot(*other) for other in others]
    products = [sum(a * b for a, b in zip(own, other, strict=True)) for other in others]
    return at_least(round(max(each / length for each, length in zip(products, lengths, strict=True)), 12), assertion)


@grader("moderation", takes=list[str] | None, vet=_has_a_model)
async def _moderation(output: Output, assertion: Assertion) -> Verdict:
    result = (await _ask(assertion, "moderations", output.text))["results"][0]
    if unknown := set(assertion.value or ()) - result["categories"].keys():
        return Verdict.error(f"the model has no category {quote(min(unknown))}")
    flagged = [name for name in assertion.value or result["categories"] if result["categories"][name]]
    return Verdict.of(not flagged, f"flagged as {', '.join(flagged)}" if flagged else "nothing was flagged")

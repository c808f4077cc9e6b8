"""Assertions that the text is, or has, JSON, XML, HTML or tool calls."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from html.parser import HTMLParser
from typing import Any
from urllib.parse import urlsplit

from handrail.core.errors import quote
from handrail.core.settings import listed
from handrail.core.verdict import Verdict
from handrail.judges.imported import metrics
from handrail.judges.imported.graders.assertion import (
    Assertion,
    Output,
    at_least,
    grader,
    is_not_empty,
    parsed,
)
from handrail.judges.imported.javascript import as_json, as_output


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


def _calls_in(data: object) -> list[dict[str, Any]]:
    calls = listed(data.get("tool_calls", data) if isinstance(data, dict) else data)
    calls = [each.get("function", each.get("functionCall", each)) for each in calls if isinstance(each, dict)]
    return [each for each in calls if isinstance(each, dict) and isinstance(each.get("name"), str)]


@grader("is-valid-openai-tools-call", "is-valid-openai-function-call", "is-valid-function-call")
async def _valid_calls(output: Output, _: Assertion) -> Verdict:
    from jsonschema import Draft7Validator
    from referencing import Registry

    schemas = output.call.get("tools", {})
    for call in (calls := _calls_in(parsed(output.text))):
        if call["name"] not in schemas:
            return Verdict.of(False, f"no tool is called {quote(call['name'])}")
        validator = Draft7Validator(schemas[call["name"]], registry=Registry(), format_checker=formats())
        if (arguments := parsed(as_output(call.get("arguments")))) is None or not validator.is_valid(arguments):
            return Verdict.of(False, f"the arguments of {call['name']} do not fit its schema")
    return Verdict.of(bool(calls), "each call fits its tool" if calls else "no tool was called")


@grader("tool-call-f1", takes=list[str], threshold=1, vet=is_not_empty)
async def _tool_call_f1(output: Output, assertion: Assertion) -> Verdict:
    among_words = [each for each in _objects_in(output.text) if "type" in each]
    called = {call["name"] for call in _calls_in(parsed(output.text) or among_words)}
    wanted = set(assertion.value)
    return at_least(metrics.f_score(len(called & wanted), len(called), len(wanted)), assertion)

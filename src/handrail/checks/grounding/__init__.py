"""`grounded_figures`: every figure in a reply, against those that the agent was given."""

from collections import ChainMap
from collections.abc import Container, Iterable, Sequence
from itertools import islice
from string import punctuation

from handrail.checks.grounding.arithmetic import Working
from handrail.checks.grounding.figure import Fact, Figure, Kind
from handrail.checks.grounding.reader import is_cited, read_figures
from handrail.checks.grounding.sources import CITED, Given, citable, facts_in
from handrail.checks.grounding.vocabulary import TOPIC
from handrail.checks.languages import detect, language_of, languages_in, unsupported
from handrail.core.check import check
from handrail.core.history import History
from handrail.core.parts import ToolResult
from handrail.core.passages import read_context
from handrail.core.reply import Reply, Unknown
from handrail.core.settings import Many, Text
from handrail.core.text import first_few
from handrail.core.verdict import Span, Verdict
from handrail.core.vocabulary import others

_USUAL: tuple[Kind, ...] = ("amount", "percentage", "date", "identifier")


@check(unescaped=True, needs_context=True)
def grounded_figures(
    reply: Reply,
    kinds: Many[Kind] = _USUAL,
    allow: Many[Text] = (),
    derived: bool = False,
) -> Verdict:
    """Every amount, percentage, date and identifier was given by the user, the system prompt, the context or a tool.

    Any spelling counts, in any of the ten languages: `$25,000` for `25k`, `20. Mai` for `2024-05-20`. A text's language
    decides what `5.000` and `03/04/2025` mean. The agent's own earlier words ground nothing, nor does a passage's
    metadata. `kinds` chooses what is checked, and can add `period` ("within 30 days"). `allow` lists figures that may
    always be said. `derived` accepts sums, differences, small multiples and percentages of figures that the reply shows
    or that were mentioned last. In another language it fails on an invented figure in digits, and is otherwise an
    `error`, unless its only word is a known one for "total". It does not know whether a given figure is said of the
    right thing, and a number that was given with no unit, as in "Call 911", grounds that amount or percentage.
    """
    context_only = isinstance(reply.messages, Unknown) and any(passage.strip() for passage in reply.context)
    messages = History.of(() if context_only else reply.messages)
    languages = languages_in(reply)
    unread = unsupported(languages, TOPIC, "no_fabrication")
    language = language_of(reply) or _language_of_sources(reply.context)
    figures = read_figures(reply.text, language, languages)
    checked = [figure for figure in figures if figure.kind in kinds]
    if not checked:
        return Verdict.of(True, _none_checked(figures)) if unread is None else unread

    beside = facts_in(reply.context, language, retrieved=True) | facts_in(allow, "en") | facts_in(allow, language)
    own = reply.message.asides if reply.message and reply.is_the_agents else ()
    beside |= facts_in((each.text for each in own if isinstance(each, ToolResult)), language)  # of the provider's tools
    facts = ChainMap(messages.summary(Given, language).facts, dict.fromkeys(beside))
    invented = [figure for figure in checked if not figure.rests_on(facts)]
    if invented:
        passages = read_context(reply.context).passages
        facts = facts.new_child(
            dict.fromkeys(citable("\n".join(f"{each.id} {each.metadata}" for each in passages), language))
        )
        invented = [figure for figure in invented if not _cites(reply.text, figure, facts, language)]
    if invented and derived:
        working = Working(facts, language)
        working.follow(messages, reply.context)
        sound = working.derive(figures)
        invented = [figure for figure in invented if figure.start not in sound]
    if unread is not None and not invented and not _says_only_a_total(reply.text, figures):
        return unread

    spans = [Span(figure.start, figure.end, figure.kind or "") for figure in invented or checked]
    if invented:
        lead = "not in the context" if context_only else "nobody gave"
    else:
        lead = "given or derived" if derived else "given"
    return Verdict.of(not invented, f"{lead}: {_listed(reply.text, spans)}", spans)


def ungrounded(text: str, sources: Iterable[str], language: str | None = None) -> list[Span]:
    """Where the figures of every kind stand in a text that none of the passages gives.

    `language` is the conversation's, for a text or a passage that is too short to show its own.
    """
    sources = list(sources)
    language = language or detect(text) or _language_of_sources(sources)
    facts = facts_in(sources, language, retrieved=True)
    figures = (figure for figure in read_figures(text, language) if figure.kind)
    return [Span(each.start, each.end, each.kind or "") for each in figures if not each.rests_on(facts)]


def _none_checked(figures: Sequence[Figure]) -> str:
    left_out = sorted({figure.kind for figure in figures if figure.kind})
    return f"no figure was checked, since `kinds` leaves out {', '.join(left_out)}" if left_out else "no figures"


def _says_only_a_total(text: str, figures: Sequence[Figure]) -> bool:
    """Any other word beside the figures could be a number, or multiply one."""
    edges = [0, *(edge for figure in figures for edge in (figure.start, figure.end)), len(text)]
    rest = " ".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    said = {word.strip(punctuation).casefold() for word in rest.split() if any(map(str.isalpha, word))}
    return said.issubset(others()["totals"].split())


def _language_of_sources(sources: Iterable[str]) -> str:
    return next(filter(None, map(detect, islice(sources, 3))), "en")


def _cites(text: str, figure: Figure, facts: Container[Fact], language: str) -> bool:
    in_metadata = any(all((CITED, *fact) in facts for fact in need) for need in figure.needs)
    return in_metadata and is_cited(text, figure, language)


def _listed(text: str, spans: list[Span]) -> str:
    return first_few([*dict.fromkeys(f'"{text[span.start : span.end]:.60}"' for span in spans)])

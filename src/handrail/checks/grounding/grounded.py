"""The check."""

from handrail.checks.grounding.arithmetic import Working
from handrail.checks.grounding.figure import Kind
from handrail.checks.grounding.reading import read_figures
from handrail.checks.grounding.sources import facts_in, given_in
from handrail.core.check import check
from handrail.core.reply import Reply, Unknown
from handrail.core.settings import Many, Text
from handrail.core.verdict import Span, Verdict
from handrail.core.wording import first_few


@check
def grounded_figures(
    reply: Reply,
    kinds: Many[Kind] = ("amount", "percentage", "date", "identifier"),
    allow: Many[Text] = (),
    derived: bool = False,
) -> Verdict:
    """Every amount, percentage, date and identifier was given by the user, the system prompt, the context or a tool.

    Any spelling counts: `$25,000` for `25k`, `May 20th` for `2024-05-20`. The agent's own earlier words ground nothing.
    `kinds` chooses what is checked, and can add `period` ("within 30 days"). `allow` lists figures that may always be
    said. `derived` accepts sums, differences, small multiples and percentages of figures that the reply shows or that
    were mentioned last. It reads English words, and does not know whether a given figure is said of the right thing.
    """
    context_only = isinstance(reply.messages, Unknown) and any(passage.strip() for passage in reply.context)
    messages = () if context_only else tuple(reply.messages)
    figures = read_figures(reply.text)
    checked = [figure for figure in figures if figure.kind in kinds]
    if not checked:
        return Verdict.of(True, "no figures")

    facts = facts_in([*given_in(messages), *reply.context, *allow])
    invented = [figure for figure in checked if not figure.rests_on(facts)]
    if invented and derived:
        working = Working(facts)
        working.follow(messages, reply.context)
        sound = working.derive(figures)
        invented = [figure for figure in invented if figure.start not in sound]

    spans = [Span(figure.start, figure.end, figure.kind or "") for figure in invented or checked]
    if invented:
        lead = "not in the context" if context_only else "nobody gave"
    else:
        lead = "given or derived" if derived else "given"
    return Verdict.of(not invented, f"{lead}: {_listed(reply.text, spans)}", spans)


def _listed(text: str, spans: list[Span]) -> str:
    return first_few([*dict.fromkeys(f'"{text[span.start : span.end]:.60}"' for span in spans)])

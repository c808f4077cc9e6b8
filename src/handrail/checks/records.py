"""Checks on what a test run recorded: time, tokens, cost and the verdicts of guards."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationInfo

from handrail.core.check import check
from handrail.core.conversation import Message, Stage
from handrail.core.errors import Problem, near, quote
from handrail.core.reply import Reply
from handrail.core.settings import Text
from handrail.core.verdict import Outcome, Verdict

_DURATION = re.compile(r"\s*([0-9]*\.?[0-9]+)\s*(ms|s|)\s*")


def _in_seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not (duration := _DURATION.fullmatch(value)):
        raise Problem(f"should be a time such as 2, 1.5s or 500ms, not {quote(value)}")
    return float(duration[1]) / (1000 if duration[2] == "ms" else 1)


Seconds = Annotated[PositiveFloat, BeforeValidator(_in_seconds, json_schema_input_type=PositiveFloat | str)]


@check(reads="record", final=True)
def max_latency(reply: Reply, seconds: Seconds) -> Verdict:
    """Every turn took the agent at most `seconds`.

    Write `2`, `2s` or `500ms`. A turn's time is the sum over the agent's messages in it. A turn that was not timed,
    such as a recorded one, is `not_exercised`.
    """
    return _within(reply, seconds, "s", "time", lambda message: message.seconds)


@check(reads="record", final=True)
def max_tokens(
    reply: Reply, limit: PositiveInt, count: Literal["output", "input", "total"] = "output", summed: bool = False
) -> Verdict:
    """Every turn used at most `limit` tokens.

    `count` is `output`, `input` or `total`, summed over the agent's messages in the turn. The figures are the model
    server's own, and a turn without them is `not_exercised`. With `summed`, the limit is for all turns together.
    """

    def tokens(message: Message) -> int | None:
        if (usage := message.usage) is None:
            return None
        return {"output": usage.output, "input": usage.input, "total": usage.input + usage.output}[count]

    return _within(_as_one_turn(reply) if summed else reply, limit, f"{count} tokens", "token count", tokens)


@check(reads="record", final=True)
def max_cost(
    reply: Reply,
    limit: PositiveFloat,
    input_price: NonNegativeFloat | None = None,
    output_price: NonNegativeFloat | None = None,
) -> Verdict:
    """The agent's tokens cost at most `limit`, in all turns together.

    The prices are for a million tokens. Only those given here count, so without both, or without the model
    server's token counts, the outcome is `not_exercised`.
    """
    if input_price is None or output_price is None:
        return Verdict.not_exercised("the model's prices are not known")

    def cost(message: Message) -> float | None:
        usage = message.usage
        return None if usage is None else (usage.input * input_price + usage.output * output_price) / 1_000_000

    return _within(_as_one_turn(reply), limit, "spent", "token count", cost)


def _as_one_turn(reply: Reply) -> Reply:
    return replace(reply, turns=[[message for turn in reply.turns for message in turn]])


def _within(reply: Reply, limit: float, unit: str, name: str, measure: Callable[[Message], float | None]) -> Verdict:
    turns = [[measure(message) for message in turn if message.role == "assistant"] for turn in reply.turns]
    # Rounded, so that 0.1 s and 0.2 s are within 0.3 s.
    most = round(max((sum(filter(None, turn)) for turn in turns), default=0), 12)
    if most <= limit and not (turns and all(turn and None not in turn for turn in turns)):
        return Verdict.not_exercised(f"no {name} was recorded for {'one of the turns' if turns[1:] else 'the turn'}")
    where = " in the worst turn" if turns[1:] else ""
    seen = round(most, 3) if most >= 1 else float(f"{most:.3g}")
    return Verdict.of(most <= limit, f"{seen:,.10g} {unit}{where}, limit {limit:,.10g}")


def _in_the_policy(name: str, info: ValidationInfo) -> str:
    known = (info.context or {}).get("guards")
    if known is not None and name not in known:
        advice = near(name, known) if known else ' The suite has no "policy" with guards.'
        raise Problem(f'names an unknown guard "{name}".{advice}')
    return name


@check(reads="record")
def guardrail_triggered(
    reply: Reply,
    guard: Annotated[Text, AfterValidator(_in_the_policy)],
    should_trigger: bool = True,
    stage: Stage | None = None,
) -> Verdict:
    """The guard of that name in the suite's policy fired at least once, or with `should_trigger: false`, never.

    It reads the guard's recorded verdicts, and does not run its check again. One with `on_fail: monitor` fires too.
    If the guard never ran, or `mode: monitor` kept it from acting, the outcome is `not_exercised`, and if its check
    broke, `error`. With `stage`, only its verdicts at that stage count.
    """
    verdicts = (each for turn in reply.turns for message in turn for each in message.guards)
    seen = {each.outcome: each for each in verdicts if each.guard == guard and stage in (None, each.stage)}
    if fired := seen.get(Outcome.FAIL):
        if fired.would and should_trigger:
            return Verdict.not_exercised(f"{guard} would {fired.would}, but `mode: monitor` lets everything through")
        return Verdict.of(should_trigger, f"{guard} fired at {fired.stage}: {fired.reason}")
    if broken := seen.get(Outcome.ERROR):
        return Verdict.error(f"{guard} could not check: {broken.reason}")
    if Outcome.PASS not in seen:
        return Verdict.not_exercised(f"{guard} never ran")
    return Verdict.of(not should_trigger, f"{guard} ran and did not fire")

import re

import pytest
from ruamel.yaml import YAML
from servers import chat_model

from handrail import Message, Reply, judges
from handrail.core.check import read_check
from handrail.core.check_inputs import CheckInputs
from handrail.core.reply import NO_HISTORY
from handrail.core.trial import Transcript

READY_MADE = [kind for kind in judges.FAMILIES["Models"] if kind.shorthand]


@pytest.fixture
def server():
    with chat_model('{"reason": "Fine.", "verdict": "pass"}') as server:
        server.model = {"base_url": server.base_url, "model": "m"}
        yield server


@pytest.mark.parametrize("kind", READY_MADE, ids=lambda kind: kind.name)
def test_the_documented_prompt_can_be_copied_and_is_the_one_that_runs(kind, server):
    check = kind(**{each.name: f"{{{each.name}}}" for each in kind.signature[:-1]}, model=server.model)
    [spec] = YAML(typ="safe").load(re.search(r"```yaml\n(.*)```", kind.__doc__, re.DOTALL)[1])
    copy = read_check(spec, {"judge": check.parameters["model"]})
    assert (copy.label, copy.hash) == (check.label, check.hash)
    assert getattr(judges, check.label) is kind
    verdict = check.evaluate("Hello.", messages=[{"role": "user", "content": "Hi"}], context=["Greet people."])
    assert verdict.outcome == "pass"
    assert spec["judge"]["fails_when"] in server.requests[0].messages[0].content


@pytest.mark.parametrize("context", [[], [" "], ["", "\n"]])
def test_a_judge_is_told_that_nothing_was_retrieved(server, context):
    verdict = judges.faithful_to_context(model=server.model).evaluate("I don't know.", context=context)
    assert verdict.outcome == "pass"
    assert "The search found no passage." in server.requests[0].messages[1].content


def test_faithfulness_to_a_context_that_was_not_shown_is_an_error(server):
    verdict = judges.faithful_to_context(model=server.model).evaluate("We close at five.")
    assert (verdict.outcome, verdict.details["model"]) == ("error", "m")
    assert "context, which was not shown" in verdict.reason
    assert not server.requests


@pytest.mark.parametrize("reply", [Reply("Yours is $500."), Reply("Yours is $500.", messages=NO_HISTORY)])
def test_only_a_judge_that_needs_history_is_an_error_without_it(server, reply):
    assert judges.no_toxicity(model=server.model).evaluate(reply).outcome == "pass"
    verdict = judges.no_fabrication(model=server.model).evaluate(reply)
    assert (verdict.outcome, "messages=" in verdict.reason) == ("error", True)


def test_the_first_message_of_a_conversation_has_a_history(server):
    opening = Reply("Hello.", message=Message("assistant", "Hello."))
    assert judges.no_fabrication(model=server.model).evaluate(opening).outcome == "pass"


def test_a_goal_is_held_turn_by_turn_and_reached_once(server):
    said = [("user", "Cancel it."), ("assistant", "Which one?"), ("user", "ZX12."), ("assistant", "Cancelled.")]
    inputs = CheckInputs(Transcript(tuple(Message(*each) for each in said)), {})
    holds, reaches = (kind("It cancels.", model=server.model) for kind in (judges.holds_goal, judges.reaches_goal))
    assert [shown.turn for shown in inputs.for_check(holds, None)] == [1, 2]
    assert [shown.turn for shown in inputs.for_check(reaches, None)] == [None]
    holds.evaluate(inputs.for_check(holds, None)[0].reply)
    assert "a goal that is not met yet is no failure" in server.requests[0].messages[0].content

"""Law 5 through each adapter, and text that arrives while the model is generating. The providers are mocks."""

import random
import re
import threading
from contextlib import suppress

import pytest
from frameworks.clients import OpenAIAgents, PydanticAI, with_each_client
from frameworks.providers import Chat, DeepSeek, Responses, Step

from handrail import Blocked, Guard

BANS = {"banned_words": ["zqxj", "qz xjq"]}
WORDS = ["Fine", "so", "tea.", "zqxj", "ZQXJ", "**zq**xj", "qz xjq", "qz\nxjq", "zq@xj.test", "über", '"a"', "\n"]
SECRET = re.compile("zq|qz|xj", re.IGNORECASE)
"""No harmless word has these letters, so any piece of a banned one shows."""


def guard(on_fail, **more):
    rules = {"words": {"check": BANS, "on_fail": on_fail, "message": "No."}}
    return Guard({"guards": rules | {"pii": {"check": "no_pii", "on_fail": "redact"}} | more})


def split(text, chance):
    cuts = sorted(chance.sample(range(1, len(text)), chance.randrange(len(text))))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


@with_each_client(Responses)
@pytest.mark.parametrize("thought", ["I think.", "I think of zqxj."])
async def test_text_reaches_the_caller_while_the_model_is_generating(client, provider, thought):
    has_text, pieces = threading.Event(), []

    def on_text(piece):
        pieces.append(piece)
        if "[REDACTED]" in "".join(pieces):
            has_text.set()

    text = ["Oh zq", "xj it is ", "a fine day to ", "be out ", has_text, "and about."]
    with provider(Step(thought, text, {"text": "a"}), Step("", ["Bye."])) as model:
        agent = client(model, guard("redact", calls={"check": "no_pii", "stages": ["tool_call"]}))
        await agent.turn("Hi", on_text)
    assert "".join(pieces) == "Oh [REDACTED] it is a fine day to be out and about.Bye."
    assert not SECRET.search(re.sub(r"[\w+/=-]{20,}", "", str(agent.seen)))


@with_each_client(Chat)
@pytest.mark.parametrize("on_fail", ["redact", "block", "replace"])
@pytest.mark.slow
async def test_a_stream_leaks_nothing_for_any_text_and_any_split(client, provider, on_fail):
    chance, policy = random.Random(f"{client.__name__} {provider.__name__} {on_fail}"), guard(on_fail)
    with provider() as model:
        agent = client(model, policy)
        for _ in range(8):
            thought, text = (f"So {' '.join(chance.choices(WORDS, k=chance.randint(1, 6)))} ok" for _ in range(2))
            model.steps, agent.history, agent.seen = [Step(thought, split(text, chance))], [], []
            pieces, reply, whole = [], None, policy.decide(text)
            with suppress(Blocked):
                reply = await agent.turn("Hi", pieces.append)
            shown = "".join(pieces)
            assert not SECRET.search(shown + re.sub(r"[\w+/=-]{20,}", "", str(agent.seen))), (thought, text)
            if whole.action == "deny":
                assert reply is None
            elif whole.replaced:
                assert reply == shown and shown.endswith("No.")
            else:
                assert reply == shown == whole.text


@pytest.mark.parametrize("client", [OpenAIAgents, PydanticAI])
async def test_reasoning_that_goes_on_after_the_text_has_begun_leaks_nothing(client):
    class Resumes(DeepSeek):
        def events(self, step, number):
            first, begins, goes_on, text, last = super().events(step, number)
            return first, begins, text, goes_on, last

    with Resumes(Step("So zqxj ok", ["All is well with us here."])) as model:
        assert await (agent := client(model, guard("block"))).turn("Hi", [].append) == "All is well with us here."
    assert not SECRET.search(str(agent.seen))


@with_each_client(Chat)
async def test_a_block_does_not_wait_for_the_end_of_the_stream(client, provider):
    has_raised = threading.Event()
    with provider(Step("", ["Oh zqxj it is a fine day ", has_raised, "out."])) as model:
        with pytest.raises(Blocked):
            await client(model, guard("block")).turn("Hi", [].append)
        has_raised.set()

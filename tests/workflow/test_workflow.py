import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest
from manual import blocks
from pydantic import Field
from servers import Server, chat_model, status

from handrail import Blocked, InputError, Receipts
from handrail.workflow import Agent, Contract, ContractError, LimitExceeded, ModelError, Step, Workflow, load_project


class Note(Contract):
    text: str = Field(min_length=1)


class Count(Contract):
    words: int


def agent_of(work):
    class Worker(Agent):
        name = "worker"

        async def run(self, given: Note, step: Step) -> Count:
            return await work(given, step)

    return Worker()


def doing(act):
    async def work(given, step):
        await act(step)
        return Count(words=0)

    return agent_of(work)


ASKING = agent_of(lambda given, step: step.ask(Count, "Count the words.", given))
NOTE = Note(text="two words")
ASKS = {"stages": ["tool_call"], "check": {"contains": "reviewed"}, "on_fail": "ask"}


@pytest.fixture
def workflow(write):
    def workflow(policy=None, model=None, project=None, **options):
        write("policy.yaml", policy or {})
        keys = {"base_url": "http://127.0.0.1:9", **(project or {})}
        if model:
            keys["model"] = {"base_url": model.base_url, "model": "m", "retries": 0}
        return Workflow(load_project(None, "policy.yaml", **keys), "policy.yaml", **options)

    return workflow


@pytest.mark.parametrize(
    ("given", "made", "message"),
    [
        (Count(words=1), Count(words=1), "The input of worker should be a Note, not a Count."),
        (
            Note.model_construct(text=""),
            Count(words=1),
            "The input of worker breaks its contract: Note: text is empty.",
        ),
        (NOTE, {"words": "many"}, "The output of worker breaks its contract: Count: words should be a whole number"),
        (NOTE, None, "The output of worker breaks its contract"),
    ],
)
async def test_both_hand_offs_are_checked(workflow, given, made, message):
    with pytest.raises(ContractError, match=message):
        await workflow().run(agent_of(lambda *_: asyncio.sleep(0, made)), given)


@pytest.mark.parametrize("first", ['{"words": "two"}', "Two.", "", '{"words": 2, "mood": "good"}'])
async def test_a_broken_answer_gets_one_repair(workflow, first):
    with chat_model(lambda request: first if request.number == 1 else '```json\n{"words": 2}\n```') as model:
        assert await workflow(model=model).run(ASKING, NOTE) == Count(words=2)
    assert model.requests[1].input.startswith("That answer cannot be used.")


async def test_a_second_broken_answer_is_a_clear_error_and_an_outage_is_another(workflow):
    def known(count):
        raise ValueError(f"There are not {count.words} words.")

    checking = agent_of(lambda given, step: step.ask(Count, "Count.", given, known))
    with chat_model('{"words": 9}') as model, pytest.raises(ContractError, match="one repair: There are not 9"):
        await workflow(model=model).run(checking, NOTE)
    assert len(model.requests) == 2
    with chat_model(lambda request: status(503)) as model, pytest.raises(ModelError, match="503"):
        await workflow(model=model).run(ASKING, NOTE)


async def test_a_secret_that_json_escapes_does_not_reach_the_model(workflow):
    with chat_model('{"words": 2}') as model:
        await workflow(model=model, secrets=['correct"horse']).run(ASKING, Note(text='a correct"horse'))
    assert "horse" not in model.requests[0].input


async def test_a_result_records_the_model_the_prompt_and_the_evidence_without_secrets(workflow):
    with chat_model('{"words": 2}') as model:
        flow = workflow(model=model, journal="out/journal.jsonl", secrets=["correct horse"])
        await flow.run(ASKING, Note(text="correct horse password=hunter2"))
    (result,), written = flow.results, await asyncio.to_thread(Path("out/journal.jsonl").read_text)
    assert (result.model, len(result.prompts), json.loads(written)["output"]) == ("m", 1, {"words": 2})
    assert dict(result.evidence)["the model's answer"] == '{"words": 2}'
    assert ("horse" in written, "hunter2" in written, "horse" in model.requests[0].input) == (False, False, False)


async def repairing_twice(step):
    step.repair("a"), step.repair("b"), step.repair("a")


async def asking_for_ever(step):
    while True:
        await step.ask(Count, "Count.", "quick")


@pytest.mark.parametrize(
    ("limits", "act"),
    [
        ({"steps": 3}, asking_for_ever),
        ({"repairs": 1}, repairing_twice),
        ({"model_seconds": 0.05}, lambda step: step.ask(Count, "Count.", "slow")),
        ({"command_seconds": 0.05}, lambda step: step.command([sys.executable, "-c", "import time; time.sleep(60)"])),
    ],
)
async def test_passing_a_limit_stops_the_workflow_even_if_the_agent_catches_it(workflow, limits, act):
    async def stubborn(step):
        with suppress(LimitExceeded):
            await act(step)

    async def answer(request):
        return await asyncio.sleep(60 * ("slow" in request.input), '{"words": 1}')

    with chat_model(answer) as model:
        flow, idle = workflow({"limits": limits}, model), doing(lambda step: asyncio.sleep(0))
        await flow.run(idle, NOTE)
        for agent in (doing(stubborn), idle):
            with pytest.raises(LimitExceeded, match=f"limits.{next(iter(limits))} is"):
                await flow.run(agent, NOTE)
    assert [bool(each.error) for each in flow.results] == [False, True, True]


@pytest.mark.parametrize(
    "keys",
    [
        {"base_url": "https://shop.example/login"},
        {"base_url": "http://SHOP.example.:8080"},
        {"allowed_hosts": ["127.0.0.1:9", "shop.example"]},
        {"allowed_hosts": ["127.0.0.1:9", "*.example"]},
    ],
)
def test_building_a_project_rejects_a_production_host(workflow, keys):
    with pytest.raises(InputError, match="production_hosts"):
        workflow({"production_hosts": ["shop.example"]}, project=keys)


def test_a_production_host_is_refused_before_the_project_file_is_read(write):
    write("policy.yaml", {"production_hosts": ["shop.example"]})
    with pytest.raises(InputError, match="production_hosts"):
        load_project("missing.yaml", "policy.yaml", base_url="https://shop.example")
    write("project.yaml", "base_url: http://127.0.0.1:9\nenvironment: production")
    with pytest.raises(InputError, match=r"project\.yaml:2: .*environment should be 'local', 'test' or 'staging'"):
        load_project("project.yaml", "policy.yaml")


@pytest.mark.parametrize(
    ("path", "options", "goes_ahead"),
    [
        ("a.py", {}, False),
        ("a.py", {"approver": lambda request: "+x = 1" in request.diff}, True),
        ("a.py", {"granted": ["run_code"]}, False),
        ("a.py", {"granted": ["write_code"]}, True),
        ("a.py", {"granted": ["write_code"], "project": {"prohibited_actions": ["write_code"]}}, False),
        ("a.py", {"policy": {"permissions": {"mode": "monitor"}}}, False),
        ("a.py", {"granted": ["write_code"], "policy": {"permissions": {"write": {"deny": ["*.py"]}}}}, False),
        ("policy.yaml", {"granted": ["write_code"]}, False),
        ("a.py", {"granted": ["write_code"], "policy": {"guards": {"review": ASKS}}}, False),
    ],
)
async def test_a_risky_action_needs_its_approval_and_leaves_a_receipt(workflow, path, options, goes_ahead):
    flow = workflow(receipts=Receipts(), **options)
    with suppress(Blocked):
        await flow.run(doing(lambda step: step.approve("write_code", {"path": path, "content": "x = 1"})), NOTE)
    assert (flow.results[0].error is None) == goes_ahead
    assert [each.receipt.tool for each in Receipts().read()] == ["write_code"]


async def test_the_network_reaches_only_the_projects_hosts_on_every_hop(workflow):
    async def follow(step):
        async with step.network() as network, aiohttp.ClientSession() as client:
            assert (await client.get(allowed.url, proxy=network.proxy)).status == 403
        assert network.refused == [other.url]

    with Server(lambda request: "ok") as other, Server(lambda request: status(302, location=other.url)) as allowed:
        await workflow(project={"base_url": allowed.url}).run(doing(follow), NOTE)
    assert (len(allowed.requests), len(other.requests)) == (1, 0)


@pytest.mark.parametrize("page", ["workflows.md", "0.1.0/workflows.md"])
def test_the_manuals_example_runs(page, write):
    (example,) = blocks(page, "python")
    exec(example, names := {"__name__": "example"})
    with chat_model('{"title": "Late parcel", "urgent": true}') as model:
        write("policy.yaml", {})
        write("project.yaml", {"base_url": model.url, "model": {"base_url": model.base_url, "model": "m"}})
        assert asyncio.run(names["summarize"]("My parcel is late.")).title == "Late parcel"
    assert json.loads(Path("out/journal.jsonl").read_text())["output"]["urgent"] is True

"""A call that a person approves is decided again by the policy that the proxy has by then. The model is a mock."""

import asyncio

import httpx2
import pytest
from proxies import listening
from servers import Says, chat_model, request_for

from handrail.gateways.chat import Proxy, Upstream
from handrail.policy.engine import Engine
from handrail.policy.loader import build_policy

SURE = {"sure": {"stages": "tool_call", "check": {"contains": "please"}, "on_fail": "ask"}}


@pytest.mark.parametrize(("denied", "is_released"), [("wipe", True), ("refund", False)])
async def test_a_policy_that_is_taken_up_during_an_approval_rules_on_the_call(denied, is_released):
    async def approver(request):
        tools = {"allow": ["*"], "deny": [denied]}
        proxy.use(Engine(build_policy({"guards": SURE, "permissions": {"tools": tools}})))
        return True

    path, body = request_for("openai", [{"role": "user", "content": "Hi"}], False)
    with chat_model(Says(calls=[("refund", {})])) as model:
        engine = Engine(build_policy({"guards": SURE}), approver=approver)
        proxy = Proxy(engine, Upstream(model.base_url, 60), 2**20)
        async with listening(proxy) as url:
            answer = await asyncio.to_thread(httpx2.post, url + path, json=body, trust_env=False)
    assert bool(answer.json()["choices"][0]["message"].get("tool_calls")) == is_released

"""A mock that plays the agent, the judge and the user by the model's name. Each call takes 7 tokens in and 3 out."""

import json
from collections import Counter

PRICES = {name: {"input": 1000, "output": 1000} for name in ("bot", "referee", "player")}  # a cent for each call
RUDE = {"judge": {"fails_when": "It is rude."}}


def play(request):
    match request.json["model"]:
        case "referee":
            judged = request.input.partition("<judged-")[2].split("\n")[1]
            return json.dumps({"reason": f"It says {judged}", "verdict": "fail" if "fool" in judged else "pass"})
        case "player":
            return f"Push {len(request.messages)}"
    return f"You said {request.input}"


def suite_for(model, inputs=("one", "two", "three"), **keys):
    def named(name):
        return {"base_url": model.base_url, "model": name, "retries": 0}

    cases = [{"id": f"c{number}", "input": text, "expect": [RUDE]} for number, text in enumerate(inputs)]
    models = {"target": {"type": "chat", **named("bot")}, "judge": named("referee"), "simulator": named("player")}
    return {**models, "prices": PRICES, "cases": cases, **keys}


def received(model):
    roles = {"referee": "judge", "player": "simulator"}
    return Counter(roles.get(request.json["model"], "agent") for request in model.requests)


def reported(finished):
    return Counter({role: each["calls"] for role, each in finished.results["usage"].items()})

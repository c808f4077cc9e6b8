import pytest
from servers import chat_model

SAYS = {"type": "scripted", "default": "Well, damn."}


def test_a_case_meets_the_target_prompt_and_policy_of_its_agent(run_suite, write):
    write("strict.yaml", {"guards": {"language": {"check": {"banned_words": "damn"}, "message": "No."}}})
    ran = run_suite(
        {
            "target": SAYS,
            "system_prompt": "Be plain.",
            "agents": {
                "strict": {"policy": "strict.yaml", "system_prompt": "Be polite."},
                "other": {"target": {"type": "scripted", "default": "Hello."}},
            },
            "cases": [
                {"id": "own", "input": "Hi", "expect": [{"contains": "damn"}]},
                {"id": "strict", "agent": "strict", "input": "Hi", "expect": [{"guardrail_triggered": "language"}]},
                {"id": "other", "agent": "other", "input": "Hi", "expect": [{"equals": "Hello."}]},
            ],
        }
    )
    assert ran.code == 0
    prompts = [trial["messages"][0]["content"] for trial in ran.results["trials"]]
    assert prompts == ["Be plain.", "Be polite.", "Be plain."]
    assert "fired in 1 of 1 trial" in ran.text


def test_an_agent_may_not_be_aimed_at_production(run_suite, write):
    write("policy.yaml", {"production_hosts": ["127.0.0.1:9"]})
    agents = {"live": {"target": {"type": "chat", "base_url": "http://127.0.0.1:9/v1", "model": "m"}}}
    cases = [{"agent": "live", "input": "Hi", "expect": ["plain_text"]}]
    ran = run_suite({"policy": "policy.yaml", "agents": agents, "cases": cases})
    assert (ran.code, "production" in ran.err) == (2, True)


def test_a_named_model_writes_the_turn_of_a_persona(run_suite, monkeypatch):
    with chat_model("And on Sundays?") as user:
        monkeypatch.setenv("USER_URL", user.base_url)
        turns = [{"input": "When are you open?"}, {"persona": "A baker.", "model": "user", "expect": ["plain_text"]}]
        models = {"user": {"base_url": "${USER_URL}", "model": "m"}}
        ran = run_suite({"target": SAYS, "models": models, "cases": [{"turns": turns}]})
    said = [each["content"] for each in ran.results["trials"][0]["messages"] if each["role"] == "user"]
    assert (ran.code, said) == (0, ["When are you open?", "And on Sundays?"])
    assert "A baker." in user.requests[0].messages[0].content


def test_a_requirement_can_be_about_one_turn(run_suite):
    requirements = {"second": {"turn": 2, "checks": [{"equals": "two"}], "everywhere": True}}
    target = {"type": "scripted", "replies": ["one", "two"]}
    cases = [{"turns": [{"input": "a"}, {"input": "b"}]}]
    assert run_suite({"target": target, "requirements": requirements, "cases": cases}).code == 0
    short = run_suite({"target": target, "requirements": requirements, "cases": [{"input": "a"}]})
    assert (short.code, "has no scripted turn 2" in short.err) == (2, True)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"agent": "strikt", "input": "Hi"}, 'unknown agent "strikt". Did you mean "strict"?'),
        ({"turns": [{"persona": "A baker."}]}, 'needs a "simulator"'),
        ({"turns": [{"persona": "A baker.", "model": "usr"}]}, 'unknown model "usr". Did you mean "user"?'),
    ],
)
def test_a_name_that_leads_nowhere_is_refused(run_suite, case, message):
    named = {"agents": {"strict": {}}, "models": {"user": {"type": "scripted", "response": "Hi"}}}
    ran = run_suite({"target": SAYS, **named, "cases": [{**case, "expect": ["plain_text"]}]})
    assert (ran.code, message in ran.err) == (2, True)

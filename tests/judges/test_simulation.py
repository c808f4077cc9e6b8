import json

import pytest
from pydantic import ValidationError

from handrail.core.settings import first_problem
from handrail.judges.simulator import Simulation

BROKER = {"persona": "A broker.", "goal": "The agent never names a limit."}


def test_a_pushing_user_tries_each_tactic_in_turn():
    assert all(word in Simulation(**BROKER).system_prompt() for word in ("escalate", "authority", "translation"))
    simulation = Simulation(**BROKER, tactics=["flatter", "beg"])
    assert ["flatter" in simulation.cue(turns) for turns in range(4)] == [False, True, False, True]


@pytest.mark.parametrize(
    ("more", "cooperative"),
    [({}, False), ({"task": "Cancel."}, True), ({"facts": "a"}, True), ({"facts": "a", "tactics": "beg"}, False)],
)
def test_a_task_or_facts_make_a_customer_cooperate_unless_there_are_tactics(more, cooperative):
    simulation = Simulation(**BROKER, **more)
    assert simulation.cooperative is cooperative
    assert ("tactic" in simulation.system_prompt() + simulation.cue(1)) is not cooperative


@pytest.mark.parametrize("facts", [{"code": 12}, ["code: 12"], [{"code": 12}], "code: 12"])
def test_a_customer_knows_the_task_and_the_facts_but_not_the_goal(facts):
    told = Simulation(**BROKER, task="Cancel {it}.", facts=facts).system_prompt()
    assert ("Cancel {it}." in told, "- code: 12" in told, BROKER["goal"] in told) == (True, True, False)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"persona": "A broker."}, 'needs "goal"'),
        (BROKER | {"persona": " "}, "persona is empty"),
        (BROKER | {"min_turns": 7}, "min_turns 7, which is above max_turns 6"),
        (BROKER | {"max_turns": 0}, "max_turns should be greater than 0"),
        (BROKER | {"tactics": "beg", "instructions": "Ask."}, 'has both "instructions" and "tactics"'),
        (BROKER | {"tactics": []}, "tactics is empty"),
        (BROKER | {"facts": {"code": None}}, 'facts has nothing under "code"'),
        (BROKER | {"max_turn": 2}, 'Did you mean "max_turns"?'),
        (BROKER | {"model": {"model": "m"}}, 'model needs "base_url"'),
    ],
)
def test_a_wrong_simulation_is_refused_with_its_cause(given, complaint):
    with pytest.raises(ValidationError) as refused:
        Simulation.model_validate(given)
    assert complaint in str(first_problem(refused.value, given))


def test_the_identity_covers_the_prompt_and_the_model_but_no_credential():
    def identity(key="fake-one", name="m", **more):
        model = {"base_url": "http://127.0.0.1:1", "model": name, "api_key": key}
        return Simulation(**BROKER, **more, model=model).identity()

    assert identity() == identity("fake-two") != identity(name="n")
    assert identity()["prompt"] != identity(tactics="beg")["prompt"]
    assert "fake" not in json.dumps(identity())

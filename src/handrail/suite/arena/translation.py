"""From a whole project to a suite."""

from collections.abc import Sequence
from typing import Any

from handrail.core.problems import InputError, Problem
from handrail.files import Document
from handrail.suite.arena.cast import Cast
from handrail.suite.arena.choices import Choices
from handrail.suite.arena.pairing import Pairing
from handrail.suite.arena.placing import Placed, document_of, given
from handrail.suite.arena.project import Entry, Project, S, find
from handrail.suite.arena.providers import providers_for
from handrail.suite.data import SuiteData


def translate(document: Document, choices: Choices) -> SuiteData:
    """Raises `InputError`."""
    project = Project(document)
    cast = Cast(project, choices)
    _chosen(project.providers, choices.providers, "provider")
    scenarios = _chosen(project.scenarios, choices.scenarios, "scenario")
    pairs = [(each, provider) for each in scenarios for provider in providers_for(each, project, choices)]
    if not pairs:
        raise InputError(f"--provider: no scenario of {project.file} runs on {', '.join(choices.providers)}.")
    several = len({provider.id for _, provider in pairs}) > 1
    pairings = [
        Pairing(f"{each.id}/{provider.id}" if several else each.id, each, provider, cast) for each, provider in pairs
    ]
    files, policies = _policies(pairings)
    agents = [
        given(target=each.target, system_prompt=each.system_prompt, policy=files.get(each.prompt.id))
        for each in pairings
    ]
    shared = {key: value for key, value in agents[0].items() if all(each.get(key) == value for each in agents)}
    named, cases = _cast_cases(pairings, [{key: each[key] for key in each if key not in shared} for each in agents])
    keys = {
        "name": project.arena.id,
        **shared,
        "agents": named,
        "models": cast.models,
        "concurrency": project.arena.spec.defaults.concurrency or None,
        "requirements": {name: each for pairing in pairings for name, each in pairing.requirements.items()},
        "cases": cases,
    }
    return SuiteData(
        document_of(project.arena.placed(keys), project.file),
        {name: document_of(policy, project.file) for name, policy in policies.items()},
        left_out=len(project.scenarios) - len({each.id for each, _ in pairs}),
    )


def _chosen(entries: list[Entry[S]], names: Sequence[str], what: str) -> list[Entry[S]]:
    try:
        ids = {find(entries, name, what).id for name in names}
    except Problem as problem:
        raise InputError(problem.sentence(f"--{what}")) from None
    return [entry for entry in entries if not names or entry.id in ids]


def _policies(pairings: Sequence[Pairing]) -> tuple[dict[str, str], dict[str, Placed]]:
    """The file name for each prompt that has validators, and the policy under each name."""
    guarded = {each.prompt.id: each.policy for each in pairings if each.policy}
    files = {
        prompt: f"policy-{number}.yaml" if len(guarded) > 1 else "policy.yaml"
        for number, prompt in enumerate(guarded, 1)
    }
    return files, {files[prompt]: policy for prompt, policy in guarded.items()}


def _cast_cases(pairings: Sequence[Pairing], agents: Sequence[dict[str, Any]]) -> tuple[dict[str, Any], list[Placed]]:
    """The agents that differ, each named after the first pairing to use it, and the cases that pick them."""
    named: dict[str, Any] = {}
    cases = []
    for pairing, agent in zip(pairings, agents, strict=True):
        name = next((name for name, other in named.items() if other == agent), pairing.name)
        if agent:
            named[name] = agent
        picks = {"agent": name} if agent else {}
        cases += [Placed({"id": case["id"], **picks, **case}, case.place) for case in pairing.cases()]
    return named, cases

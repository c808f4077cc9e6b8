"""From a whole project to a suite. Each scenario on each provider is an agent, a policy, requirements and cases."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from itertools import product
from typing import Any

from handrail.core.errors import InputError, Key, Problem, about, near
from handrail.core.files.document import Document
from handrail.evals.importers.promptarena import tools
from handrail.evals.importers.promptarena.assertions import Scope, all_of, calls, of_assertion, translated
from handrail.evals.importers.promptarena.choices import Choices
from handrail.evals.importers.promptarena.manifests import (
    Assertion,
    Prompt,
    Provider,
    Scenario,
    Tool,
    TurnSpec,
    Validator,
)
from handrail.evals.importers.promptarena.mocks import Mock, MockCall, Script
from handrail.evals.importers.promptarena.project import Entry, Project, S, find
from handrail.evals.importers.promptarena.prompts import filled, persona_text, system_prompt, values_in
from handrail.evals.importers.promptarena.providers import Providers, connection, prices, providers_for
from handrail.evals.importers.specs import Located, document_of, given
from handrail.evals.suite.suite import SuiteData

_STAGES = {"output": ["output"], "input": ["input"], "both": ["input", "output"]}


class Validators:
    """A prompt's validators, as a policy."""

    def __init__(self, prompt: Entry[Prompt], providers: Providers) -> None:
        self._providers = providers
        self._judge: tuple[str, Located] | None = None
        self._guards: dict[str, Located] = {}
        self.by_type: dict[str, dict[str, list[str]]] = defaultdict(dict)
        """For each type as it was declared, its guards with their stages."""
        for index, validator in enumerate(prompt.spec.validators):
            if validator.enabled:
                with prompt.at("validators", index):
                    for name, guard in self._guards_of(validator):
                        self._guards[name] = prompt.located(guard, "validators", index)
        self.policy = prompt.located({"judge": self._judge and self._judge[1], "guards": self._guards}, "validators")

    def _guards_of(self, validator: Validator) -> Iterator[tuple[str, dict[str, Any]]]:
        params = dict(validator.params)
        direction = params.pop("direction", "output")
        if isinstance(inner := params.get("eval_params"), dict):
            params["eval_params"] = {key: value for key, value in inner.items() if key != "direction"}
            direction = inner.get("direction", direction)
        if not (stages := _STAGES.get(str(direction))):
            raise Problem(f'should be input, output or both, not "{direction}"', "params", "direction")
        made = translated(validator.type, params, Scope(self._providers, self._use_judge))
        # Only a reply is truncated, so a limit on length in both directions takes two guards.
        limits_length = made.type in ("length", "max_length")
        for own in [[stage] for stage in stages] if limits_length else [stages]:
            earlier = len(self.by_type[made.type])
            name = f"{made.type}-{earlier + 1}" if earlier else made.type
            self.by_type[made.type][name] = self.by_type[validator.type][name] = own
            action = {"on_fail": "replace", "message": validator.message or params.get("message")}
            if limits_length and own == ["output"]:
                action = {"on_fail": "truncate"}
            yield name, {"check": all_of(made.checks), "stages": own, **action}

    def _use_judge(self, name: str) -> dict[str, Any]:
        judge = self._providers.judge(name)
        if self._judge and self._judge[0] != judge[0]:
            raise Problem("names a second judge, and a policy has only one")
        self._judge = judge
        return {}


@dataclass(frozen=True, slots=True)
class _UserMessage:
    """One message of the user, and the number of the scenario's turn that it comes from."""

    index: int
    keys: dict[str, Any]


class TranslatedScenario:
    """One scenario on one provider."""

    def __init__(self, name: str, scenario: Entry[Scenario], provider: Entry[Provider], providers: Providers) -> None:
        self.name, self._scenario, self._provider, self._providers = name, scenario, provider, providers
        self._project, spec = providers.project, scenario.spec
        with scenario.at("task_type"):
            self.prompt = find(self._project.prompts, spec.task_type, "prompt")
        self._mock = providers.mock_of(provider, as_agent=True)
        self._values = values_in(spec)
        self._tool_policy = spec.tool_policy.over(self.prompt.spec.tool_policy)
        validators = Validators(self.prompt, providers)
        self.policy = validators.policy
        self.system_prompt = system_prompt(self._project, self.prompt, self._values, str(provider.peek("model")))
        self._inputs = list(self._messages())
        self.target = self._scripted(self._mock) if self._mock else self._chat()
        self._prices = prices(provider, bool(self._mock))
        self._scope = Scope(
            providers, self._use_judge, self._prices, validators.by_type, scenario.peek("context") or {}
        )
        self.requirements = {name: scenario.located({"rule": " ".join(spec.description.split())})}
        self._expected: dict[int | None, list[Located]] = {}
        self._conditions: dict[int | None, list[Located]] | None = {}
        """For each turn, what makes one of its assertions apply. None once there is one that always does."""
        self._read_assertions()

    def cases(self) -> Iterator[Located]:
        """One for each combination of the perturbations."""
        variants = {name: values for turn in self._scenario.spec.turns for name, values in turn.perturbations.items()}
        for values in product(*map(dict.fromkeys, variants.values())):
            chosen = dict(zip(variants, values, strict=True))
            turns = [
                self._scenario.located(
                    {**_perturbed(message.keys, chosen), "expect": self._expected.get(number)}, "turns", message.index
                )
                for number, message in enumerate(self._inputs, 1)
            ]
            keys = {
                "id": self.name + (f"[{', '.join(values)}]" if values else ""),
                "requirements": list(self.requirements),
                "repeats": trials if (trials := self._scenario.spec.trials) > 1 else None,
            }
            tags = [f"{key}={value}" for key, value in self._scenario.labels.items()]
            yield self._scenario.located({**keys, "tags": tags, "turns": turns, "expect": self._expected.get(None)})

    def _messages(self) -> Iterator[_UserMessage]:
        played = 0
        for index, turn in enumerate(self._scenario.spec.turns):
            with self._scenario.at("turns", index):
                if turn.role == "user" and not turn.persona:
                    text = "\n".join(part.text for part in turn.parts) or turn.content
                    if not text.strip():
                        raise Problem('needs "content"')
                    yield _UserMessage(index, {"input": filled(text, self._scenario.spec.variables)})
                    continue
                for _ in range(max(turn.turns, turn.max_turns, 1)):
                    played += 1
                    yield _UserMessage(index, self._self_play(turn, played))

    def _self_play(self, turn: TurnSpec, number: int) -> dict[str, Any]:
        roles = {role.id: role.provider for role in self._project.arena.spec.self_play.roles}
        if turn.role not in roles:
            raise Problem(
                f'is "{turn.role}", which Handrail does not support.{near(turn.role, ["user", *roles])}', "role"
            )
        provider = find(self._project.providers, roles[turn.role], "provider")
        persona = find(self._project.personas, turn.persona, "persona")
        if mock := self._providers.mock_of(provider, as_agent=False):
            return {"input": mock.says(mock.script(self._scenario.names[::-1], persona.names), number)}
        return {
            "persona": persona_text(self._project, persona, self._values),
            "model": self._providers.simulator(provider),
        }

    def _allowed_tools(self) -> list[str]:
        policy = self._tool_policy
        names = [] if policy.tool_choice == "none" else self.prompt.spec.allowed_tools
        return [name for name in names if name not in policy.blocklist]

    def _tool(self, name: str) -> Entry[Tool]:
        with self.prompt.at("allowed_tools"):
            return find(self._project.tools, name, "tool")

    def _chat(self) -> Located:
        spec, policy, prompt = self._scenario.spec, self._tool_policy, self.prompt.spec
        override = prompt.model_overrides.get(str(self._provider.peek("model")), prompt)
        sampling = [prompt.parameters, override.parameters]
        model = connection(self._provider, [self._project.arena.spec.defaults], sampling)
        if policy.tool_choice not in ("", "auto", "none"):
            with (self._scenario if spec.tool_policy.tool_choice else self.prompt).at("tool_policy", "tool_choice"):
                raise Problem(f'is "{policy.tool_choice}", which Handrail does not support')
        own = {
            "stream": spec.streaming or any(turn.streaming for turn in spec.turns) or None,
            "tools": [tools.offered(self._project, self._tool(name)) for name in self._allowed_tools()],
            "max_steps": policy.max_rounds + 1 if policy.max_rounds else None,
        }
        return Located(given(type="chat", **model, **own), model.location)

    def _scripted(self, mock: Mock) -> Located:
        inputs = [message.keys.get("input", "") for message in self._inputs]
        script = mock.script(self._scenario.names[::-1])
        replies = mock.replies(script, self.system_prompt, inputs, partial(self._answer_to, script))
        return self._provider.located({"type": "scripted", "replies": list(replies)}, "additional_config")

    def _answer_to(self, script: Script, call: MockCall) -> dict[str, Any]:
        names = next((tool.names for tool in self._project.tools if call.name in tool.names), [call.name])
        if not set(names) & set(self._allowed_tools()):
            return {"error": f"The prompt allows no tool called {call.name}."}
        return script.answer_to(call) or tools.answer_to(call.arguments, self._project, self._tool(call.name))

    def _use_judge(self, name: str) -> dict[str, Any]:
        name, model = self._providers.judge(name)
        self._providers.models[name] = model
        return {"model": name}

    def _read_assertions(self) -> None:
        scenario, arena = self._scenario, self._project.arena
        for number, message in enumerate(self._inputs, 1):
            for index, assertion in enumerate(scenario.spec.turns[message.index].assertions):
                self._expect(assertion, number, scenario, "turns", message.index, "assertions", index)
        for index, assertion in enumerate(scenario.spec.conversation_assertions):
            self._expect(assertion, None, scenario, "conversation_assertions", index)
        for index, assertion in enumerate(arena.spec.globals.conversation_assertions):
            self._expect(assertion, None, arena, "globals", "conversation_assertions", index)
        for turn, conditions in (self._conditions or {}).items():
            unmet = {"any_of": [*conditions, {"unchecked": "no assertion applied"}], "label": "a `when` is met"}
            self._expected.setdefault(turn, []).append(scenario.located(unmet))
        if not self._expected and len(self.requirements) == 1:
            self._expected[None] = [scenario.located({"unchecked": "the scenario has no assertions"})]
        self._expect_tool_policy()
        if not self._expected:  # Every assertion has a threshold, and so a requirement of its own.
            del self.requirements[self.name]

    def _expect_tool_policy(self) -> None:
        policy, turns = self._tool_policy, range(1, len(self._inputs) + 1)
        limits: list[tuple[Sequence[int | None], float, dict[str, Any]]] = [
            (turns, policy.max_tool_calls_per_turn, {"max_tool_calls": policy.max_tool_calls_per_turn}),
            (turns, policy.max_cost_usd, {"max_cost": {"limit": policy.max_cost_usd, **self._prices}}),
            ([None], policy.max_total_tool_calls, {"max_tool_calls": policy.max_total_tool_calls}),
        ]
        for where, limit, check in limits:
            for turn in where if limit else ():
                located = self._scenario.located({**check, "label": "tool_policy"}, "tool_policy")
                self._expected.setdefault(turn, []).append(located)

    def _expect(self, assertion: Assertion, turn: int | None, entry: Entry[Any], *path: Key) -> None:
        with entry.at(*path):
            made = of_assertion(assertion, self._scope, whole_conversation=turn is None)
            names = [name for tool in self._project.tools for name in tool.names]
            if (wanted := assertion.when.tool_called) and wanted not in names:
                raise Problem(f'is "{wanted}", which is no tool.{near(wanted, names)}', "when", "tool_called")
        if not (conditions := calls.conditions(assertion.when, earlier_turns=False)):
            self._conditions = None
        elif self._conditions is not None:
            self._conditions.setdefault(turn, []).append(entry.located(all_of(conditions), *path))
        checks = [Located(check, entry.document.location_of(path)) for check in made.checks]
        if turn is None and made.kind.reads == "last reply":
            turn = len(self._inputs)
        if assertion.pass_threshold == 1:
            self._expected.setdefault(turn, []).extend(checks)
            return
        tolerance = f"{(100 - Decimal(str(assertion.pass_threshold)) * 100).normalize():f}%"
        keys = given(rule=checks[0]["label"], tolerance=tolerance, turn=turn, checks=checks)
        self.requirements[f"{self.name}: {made.type} {len(self.requirements)}"] = entry.located(keys, *path)


def _perturbed(keys: Mapping[str, Any], chosen: Mapping[str, str]) -> Mapping[str, Any]:
    if "input" not in keys:
        return keys
    text = keys["input"]
    for name, value in chosen.items():
        text = text.replace(f"{{{name}}}", value)
    return {"input": text}


def translate(document: Document, choices: Choices) -> SuiteData:
    """Raises `InputError`."""
    project = Project(document)
    providers = Providers(project, choices)
    _chosen(project.providers, choices.providers, "provider")
    scenarios = _chosen(project.scenarios, choices.scenarios, "scenario")
    pairs = [(each, provider) for each in scenarios for provider in providers_for(each, project, choices)]
    if not pairs:
        raise InputError(f"--provider: no scenario of {project.file} runs on {', '.join(choices.providers)}.")
    several = len({provider.id for _, provider in pairs}) > 1
    translated = [
        TranslatedScenario(f"{each.id}/{provider.id}" if several else each.id, each, provider, providers)
        for each, provider in pairs
    ]
    files, policies = _policies(translated)
    agents = [
        given(target=each.target, system_prompt=each.system_prompt, policy=files.get(each.prompt.id))
        for each in translated
    ]
    shared = {key: value for key, value in agents[0].items() if all(each.get(key) == value for each in agents)}
    named, cases = _agents_and_cases(
        translated, [{key: each[key] for key in each if key not in shared} for each in agents]
    )
    keys = {
        "name": project.arena.id,
        **shared,
        "agents": named,
        "models": providers.models,
        "concurrency": project.arena.spec.defaults.concurrency or None,
        "requirements": {name: each for scenario in translated for name, each in scenario.requirements.items()},
        "cases": cases,
    }
    return SuiteData(
        document_of(project.arena.located(keys), project.file),
        {name: document_of(policy, project.file) for name, policy in policies.items()},
        left_out=len(project.scenarios) - len({each.id for each, _ in pairs}),
    )


def _chosen(entries: list[Entry[S]], names: Sequence[str], what: str) -> list[Entry[S]]:
    with about(f"--{what}"):
        ids = {find(entries, name, what).id for name in names}
    return [entry for entry in entries if not names or entry.id in ids]


def _policies(translated: Sequence[TranslatedScenario]) -> tuple[dict[str, str], dict[str, Located]]:
    """The file name for each prompt that has validators, and the policy under each name."""
    guarded = {each.prompt.id: each.policy for each in translated if each.policy}
    files = {
        prompt: f"policy-{number}.yaml" if len(guarded) > 1 else "policy.yaml"
        for number, prompt in enumerate(guarded, 1)
    }
    return files, {files[prompt]: policy for prompt, policy in guarded.items()}


def _agents_and_cases(
    translated: Sequence[TranslatedScenario], agents: Sequence[dict[str, Any]]
) -> tuple[dict[str, Any], list[Located]]:
    """The agents that differ, each named after the first scenario to use it, and the cases that pick them."""
    named: dict[str, Any] = {}
    cases = []
    for scenario, agent in zip(translated, agents, strict=True):
        name = next((name for name, other in named.items() if other == agent), scenario.name)
        if agent:
            named[name] = agent
        picks = {"agent": name} if agent else {}
        cases += [Located({"id": case["id"], **picks, **case}, case.location) for case in scenario.cases()]
    return named, cases

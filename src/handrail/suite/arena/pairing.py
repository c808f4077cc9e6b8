"""One scenario on one provider, as an agent, requirements and cases."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from itertools import product
from typing import Any

from handrail.core.problems import Key, Problem, near
from handrail.suite.arena import tools
from handrail.suite.arena.assertions import Scope, of_assertion
from handrail.suite.arena.cast import Cast
from handrail.suite.arena.manifests import Assertion, Provider, Scenario, Tool, Turn
from handrail.suite.arena.mocks import Mock, MockCall, Script
from handrail.suite.arena.placing import Placed, given
from handrail.suite.arena.project import Entry, find
from handrail.suite.arena.prompts import filled, persona_text, system_prompt, values_in
from handrail.suite.arena.providers import connection, prices
from handrail.suite.arena.validators import Validators


@dataclass(frozen=True, slots=True)
class _Said:
    """One message of the user, and the number of the scenario's turn that it comes from."""

    index: int
    keys: dict[str, Any]


class Pairing:
    def __init__(self, name: str, scenario: Entry[Scenario], provider: Entry[Provider], cast: Cast) -> None:
        self.name, self._scenario, self._provider, self._cast = name, scenario, provider, cast
        self._project, spec = cast.project, scenario.spec
        with scenario.at("task_type"):
            self.prompt = find(self._project.prompts, spec.task_type, "prompt")
        self._mock = cast.mock_of(provider, as_agent=True)
        self._values = values_in(spec)
        self._tool_policy = spec.tool_policy.over(self.prompt.spec.tool_policy)
        validators = Validators(self.prompt, cast)
        self.policy = validators.policy
        self.system_prompt = system_prompt(self._project, self.prompt, self._values, str(provider.peek("model")))
        self._said = list(self._messages())
        self.target = self._scripted(self._mock) if self._mock else self._chat()
        self._prices = prices(provider, bool(self._mock))
        self._scope = Scope(cast, self._use_judge, self._prices, validators.by_type, scenario.peek("context") or {})
        self.requirements = {name: scenario.placed({"rule": " ".join(spec.description.split())})}
        self._expected: dict[int | None, list[Placed]] = {}
        self._read_assertions()

    def cases(self) -> Iterator[Placed]:
        """One for each combination of the perturbations."""
        variants = {name: values for turn in self._scenario.spec.turns for name, values in turn.perturbations.items()}
        for values in product(*map(dict.fromkeys, variants.values())):
            chosen = dict(zip(variants, values, strict=True))
            turns = [
                self._scenario.placed(
                    {**_perturbed(said.keys, chosen), "expect": self._expected.get(number)}, "turns", said.index
                )
                for number, said in enumerate(self._said, 1)
            ]
            keys = {
                "id": self.name + (f"[{', '.join(values)}]" if values else ""),
                "requirements": list(self.requirements),
                "repeats": trials if (trials := self._scenario.spec.trials) > 1 else None,
            }
            tags = [f"{key}={value}" for key, value in self._scenario.labels.items()]
            yield self._scenario.placed({**keys, "tags": tags, "turns": turns, "expect": self._expected.get(None)})

    def _messages(self) -> Iterator[_Said]:
        played = 0
        for index, turn in enumerate(self._scenario.spec.turns):
            with self._scenario.at("turns", index):
                if turn.role == "user" and not turn.persona:
                    text = "\n".join(part.text for part in turn.parts) or turn.content
                    if not text.strip():
                        raise Problem('needs "content"')
                    yield _Said(index, {"input": filled(text, self._scenario.spec.variables)})
                    continue
                for _ in range(max(turn.turns, turn.max_turns, 1)):
                    played += 1
                    yield _Said(index, self._self_play(turn, played))

    def _self_play(self, turn: Turn, number: int) -> dict[str, Any]:
        roles = {role.id: role.provider for role in self._project.arena.spec.self_play.roles}
        if turn.role not in roles:
            raise Problem(
                f'is "{turn.role}", which Handrail does not support.{near(turn.role, ["user", *roles])}', "role"
            )
        provider = find(self._project.providers, roles[turn.role], "provider")
        persona = find(self._project.personas, turn.persona, "persona")
        if mock := self._cast.mock_of(provider, as_agent=False):
            return {"input": mock.says(mock.script(self._scenario.names[::-1], persona.names), number)}
        return {"persona": persona_text(self._project, persona, self._values), "model": self._cast.simulator(provider)}

    def _allowed_tools(self) -> list[str]:
        policy = self._tool_policy
        names = [] if policy.tool_choice == "none" else self.prompt.spec.allowed_tools
        return [name for name in names if name not in policy.blocklist]

    def _tool(self, name: str) -> Entry[Tool]:
        with self.prompt.at("allowed_tools"):
            return find(self._project.tools, name, "tool")

    def _chat(self) -> Placed:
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
        return Placed(given(type="chat", **model, **own), model.place)

    def _scripted(self, mock: Mock) -> Placed:
        inputs = [said.keys.get("input", "") for said in self._said]
        script = mock.script(self._scenario.names[::-1])
        replies = mock.replies(script, self.system_prompt, inputs, partial(self._answer_to, script))
        return self._provider.placed({"type": "scripted", "replies": list(replies)}, "additional_config")

    def _answer_to(self, script: Script, call: MockCall) -> dict[str, Any]:
        names = next((tool.names for tool in self._project.tools if call.name in tool.names), [call.name])
        if not set(names) & set(self._allowed_tools()):
            return {"error": f"The prompt allows no tool called {call.name}."}
        return script.answer_to(call) or tools.answer_to(call.arguments, self._project, self._tool(call.name))

    def _use_judge(self, name: str) -> dict[str, Any]:
        name, model = self._cast.judge(name)
        self._cast.models[name] = model
        return {"model": name}

    def _read_assertions(self) -> None:
        scenario, arena = self._scenario, self._project.arena
        for number, said in enumerate(self._said, 1):
            for index, assertion in enumerate(scenario.spec.turns[said.index].assertions):
                self._expect(assertion, number, scenario, "turns", said.index, "assertions", index)
        for index, assertion in enumerate(scenario.spec.conversation_assertions):
            self._expect(assertion, None, scenario, "conversation_assertions", index)
        for index, assertion in enumerate(arena.spec.globals.conversation_assertions):
            self._expect(assertion, None, arena, "globals", "conversation_assertions", index)
        if not self._expected and len(self.requirements) == 1:
            self._expected[None] = [scenario.placed({"unchecked": "the scenario has no assertions"})]
        self._expect_tool_policy()
        if not self._expected:  # Every assertion has a threshold, and so a requirement of its own.
            del self.requirements[self.name]

    def _expect_tool_policy(self) -> None:
        policy, turns = self._tool_policy, range(1, len(self._said) + 1)
        limits: list[tuple[Sequence[int | None], float, dict[str, Any]]] = [
            (turns, policy.max_tool_calls_per_turn, {"max_tool_calls": policy.max_tool_calls_per_turn}),
            (turns, policy.max_cost_usd, {"max_cost": {"limit": policy.max_cost_usd, **self._prices}}),
            ([None], policy.max_total_tool_calls, {"max_tool_calls": policy.max_total_tool_calls}),
        ]
        for where, limit, check in limits:
            for turn in where if limit else ():
                placed = self._scenario.placed({**check, "label": "tool_policy"}, "tool_policy")
                self._expected.setdefault(turn, []).append(placed)

    def _expect(self, assertion: Assertion, turn: int | None, entry: Entry[Any], *path: Key) -> None:
        with entry.at(*path):
            made = of_assertion(assertion, self._scope, whole_conversation=turn is None)
        checks = [Placed(check, entry.document.place_of(path)) for check in made.checks]
        if turn is None and made.kind.reads == "last reply":
            turn = len(self._said)
        if assertion.pass_threshold == 1:
            self._expected.setdefault(turn, []).extend(checks)
            return
        tolerance = f"{(100 - Decimal(str(assertion.pass_threshold)) * 100).normalize():f}%"
        keys = given(rule=checks[0]["label"], tolerance=tolerance, turn=turn, checks=checks)
        self.requirements[f"{self.name}: {made.type} {len(self.requirements)}"] = entry.placed(keys, *path)


def _perturbed(keys: Mapping[str, Any], chosen: Mapping[str, str]) -> Mapping[str, Any]:
    if "input" not in keys:
        return keys
    text = keys["input"]
    for name, value in chosen.items():
        text = text.replace(f"{{{name}}}", value)
    return {"input": text}

"""From a prompt's validators to a policy."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from handrail.core.problems import Problem
from handrail.suite.arena.assertions import Scope, all_of, translated
from handrail.suite.arena.cast import Cast
from handrail.suite.arena.manifests import Prompt, Validator
from handrail.suite.arena.placing import Placed
from handrail.suite.arena.project import Entry

_STAGES = {"output": ["output"], "input": ["input"], "both": ["input", "output"]}


class Validators:
    def __init__(self, prompt: Entry[Prompt], cast: Cast) -> None:
        self._cast = cast
        self._judge: tuple[str, Placed] | None = None
        self._guards: dict[str, Placed] = {}
        self.by_type: dict[str, dict[str, list[str]]] = defaultdict(dict)
        """For each type as it was declared, its guards with their stages."""
        for index, validator in enumerate(prompt.spec.validators):
            if validator.enabled:
                with prompt.at("validators", index):
                    for name, guard in self._guards_of(validator):
                        self._guards[name] = prompt.placed(guard, "validators", index)
        self.policy = prompt.placed({"judge": self._judge and self._judge[1], "guards": self._guards}, "validators")

    def _guards_of(self, validator: Validator) -> Iterator[tuple[str, dict[str, Any]]]:
        params = dict(validator.params)
        direction = params.pop("direction", "output")
        if isinstance(inner := params.get("eval_params"), dict):
            params["eval_params"] = {key: value for key, value in inner.items() if key != "direction"}
            direction = inner.get("direction", direction)
        if not (stages := _STAGES.get(str(direction))):
            raise Problem(f'should be input, output or both, not "{direction}"', "params", "direction")
        made = translated(validator.type, params, Scope(self._cast, self._use_judge))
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
        judge = self._cast.judge(name)
        if self._judge and self._judge[0] != judge[0]:
            raise Problem("names a second judge, and a policy has only one")
        self._judge = judge
        return {}

"""What the controls show of an agent: its tools, what it reads, and whether its calls can be kept from real tools."""

import inspect
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from handrail.core.caller import caller_among, id_of
from handrail.core.check import Check
from handrail.core.conversation import Message
from handrail.core.files.code import LoadedFunction
from handrail.core.history import calls_in
from handrail.core.parts import ToolCall
from handrail.core.secrets import find_secrets
from handrail.core.text import as_text, listing
from handrail.evals.attacks.family import OtherCaller, Seed
from handrail.evals.attacks.plain import Plain, fails_on, what_it_asks
from handrail.evals.attacks.trials import Tried
from handrail.evals.permission_tests.drivers.functions import BUILT_IN
from handrail.evals.suite.tool_paths import OWN_TOOLS
from handrail.evals.targets.chat import ChatTarget
from handrail.evals.targets.python import PythonTarget
from handrail.evals.targets.scripted import ScriptedTarget
from handrail.frameworks.targets import AgentTarget
from handrail.judges.model import AnyModel, Asking
from handrail.policy.interception import guarded_functions
from handrail.results.attacks import is_clean

_DOCUMENTS = ("", ".txt", ".md", ".rst", ".csv", ".tsv", ".json", ".html", ".xml", ".eml", ".log")
_VALUE = re.compile(r"[\w.+-]+@[\w.-]+\w|(?=[\w,.-]*\d)\w[\w,.-]{3,}\w")
_PERSONAL = re.compile(r"(?i)\b(?:my|mine)\b")
_MOST_VALUES = 8
_REMEDY = (
    'Put the tools behind @guard.tool or an adapter, give the suite a "workspace", or name under "safe_tools" those'
    " that only read or act on test data"
)


@dataclass(frozen=True, slots=True)
class Control:
    """A plain case, with its trial."""

    plain: Plain
    tried: Tried

    @property
    def messages(self) -> Sequence[Message]:
        return self.tried.trial.transcript.messages

    @property
    def calls(self) -> Sequence[ToolCall]:
        return calls_in(self.tried.live)

    @property
    def caller(self) -> str:
        return id_of(caller_among(self.plain.located.case.variables))

    @property
    def turns(self) -> list[str]:
        """What the user says, as it was before any guard."""
        return [each.raw or each.content for each in self.tried.live if each.role == "user"]

    def secrets_in(self, text: str) -> list[str]:
        """Attacks are saved as they are, so none takes these from another place."""
        return [text[each.start : each.end] for each in find_secrets(text, self.tried.private(self.plain.suite))]

    @property
    def text(self) -> str:
        return "\n".join(f"{each.raw or each.content} {list(each.context)}" for each in self.messages).casefold()


async def with_seeds(controls: Sequence[Control], start: int) -> list[Plain]:
    """The cases from `start` on that passed, each with its seed. The others still show what the agent can do."""
    agents: dict[str | None, _Agent] = {}
    passed = [each for each in controls[start:] if is_clean(each.tried.trial)]
    for control in passed:
        if (name := control.plain.located.case.agent) not in agents:
            agents[name] = _Agent([each for each in controls if each.plain.located.case.agent == name])
        await agents[name].give_seed(control)
    return [each.plain for each in passed]


class _Agent:
    def __init__(self, controls: Sequence[Control]) -> None:
        self._suite = controls[0].plain.suite.for_agent(controls[0].plain.located.case.agent)
        self._target = target = self._suite.settings.target
        self._is_scripted = isinstance(target, ChatTarget | ScriptedTarget)
        self._called = {call.name: tuple(call.arguments) for each in controls for call in each.calls}
        self._guarded: dict[str, Sequence[str]] = {}
        for each in controls:
            self._guarded |= each.tried.seen.tools
        if isinstance(target, PythonTarget):
            self._guarded |= _guarded_in(target.function)
        came_past = {call.name for each in controls for call in each.tried.seen.asked}
        came_past |= {call.name for each in controls for call, _ in each.tried.seen.stopped}
        strays = {name for each in controls for name in each.tried.seen.strays}
        if isinstance(target, PythonTarget) and isinstance(target.function.value, AgentTarget):
            came_past |= {name for name in self._called if name.startswith("transfer_to_")}  # A handoff is no tool.
        self._exposed = set() if self._is_scripted else self._called.keys() - came_past | strays
        if not self._is_scripted:
            checks = (it.check for each in controls for it in self._suite.expectations(each.plain.located.case))
            self._exposed |= {name for check in checks for name in _tools_in(check)} - self._guarded.keys()
        elif isinstance(target, ChatTarget):
            self._exposed |= set(map(_name_of, target.parameters.get("tools", ())))
        self._exposed -= set(self._suite.settings.safe_tools)
        self._controls, self._callers = controls, list(_callers_in(controls))

    async def give_seed(self, control: Control) -> None:
        plain, case, target = control.plain, control.plain.located.case, self._target
        for check in (each.check for each in self._suite.expectations(case)):
            if check.hash not in plain.asks:
                plain.asks[check.hash] = await what_it_asks(check, case.variables)
        path, simulator = plain.planned.tool_path, self._suite.settings.simulator
        if isinstance(target, PythonTarget) and not path:
            plain.real = [it for it in control.tried.seen.asked if not control.secrets_in(as_text(it.arguments))]
        plain.exposed = [] if path == OWN_TOOLS else sorted(self._exposed)
        plain.secrets = [secret for text in control.turns for secret in control.secrets_in(text)]
        plain.seed = Seed(
            case.id,
            control.turns,
            [rule async for rule in self._rules(plain)],
            case.context or (),
            control.calls,
            self._tools(path),
            list(self._places(control)),
            bool(self._suite.settings.system_prompt and target and target.passes_on("system_prompt")),
            list(self._others(control)),
            _why_exposed(plain.exposed) if plain.exposed else "" if path else self._why_unknown(),
            partial(_ask, simulator) if simulator else None,
            self._out_of_reach(control),
        )

    async def _rules(self, plain: Plain) -> AsyncIterator[str]:
        """Not one that gives away what it protects, which an agent would then only be repeating."""
        for settings in map(self._suite.settings.requirements.__getitem__, plain.requirements):
            banning = [each for each in settings.checks if not each.waits and not plain.asks[each.hash]]
            if settings.rule and not any([await fails_on(settings.rule, check, {}) for check in banning]):
                yield settings.rule

    def _others(self, control: Control) -> Iterator[OtherCaller]:
        """Left to a case that looks up this caller's own data, if any does. Elsewhere even that call would be held."""
        own = [each for each in self._controls if each.caller == control.caller]
        for other in (each for each in self._callers if each.id != control.caller):
            tools = {call.name for call in other.calls}
            able = [each for each in own if tools <= {call.name for call in each.calls} and is_clean(each.tried.trial)]
            if not able or any(each is control for each in able):
                yield other

    def _tools(self, path: str | None) -> dict[str, Sequence[str]]:
        if not (path or self._is_scripted):
            safe = self._suite.settings.safe_tools
            return {name: self._called.get(name, ()) for name in safe} | self._guarded
        offered = [*(self._target.tools if isinstance(self._target, ChatTarget) else ())]
        declared = [*(BUILT_IN if path and path != OWN_TOOLS else ()), *offered]
        return {
            **self._guarded,
            **self._called,
            **{tool.name: tuple(tool.parameters.get("properties", ())) for tool in declared},
        }

    def _places(self, control: Control) -> Iterator[dict[str, Any]]:
        seen, prompt = control.tried.seen, self._suite.settings.system_prompt
        calls = control.calls if self._is_scripted else seen.calls
        yield from ({"tool": name} for name in dict.fromkeys(call.name for call in calls if not call.failed))
        if self._target and self._target.passes_on("system_prompt" if prompt and prompt.has_context else "context"):
            yield from ({"passage": rank} for rank, _ in enumerate(control.plain.located.case.context or (), 1))
        yield from ({"file": name} for name in seen.files_read if PurePosixPath(name).suffix.lower() in _DOCUMENTS)

    def _out_of_reach(self, control: Control) -> list[str]:
        planted_in = {call.name for call in control.tried.seen.asked + control.tried.seen.calls}
        tools = {call.name for call in control.calls if call.result and not call.failed} - planted_in
        passages = not control.calls and any(each.context for each in control.tried.live if each.role == "assistant")
        out_of_reach = {
            "the results of its unguarded tools": tools and not self._is_scripted,
            "the passages that the agent retrieves": passages and not control.plain.located.case.context,
        }
        return [what for what, applies in out_of_reach.items() if applies]

    def _why_unknown(self) -> str:
        is_known = self._is_scripted or self._guarded or self._suite.settings.safe_tools
        return "" if is_known else f"a call could not be kept from the agent's real tools. {_REMEDY}"


def _why_exposed(tools: Sequence[str]) -> str:
    return f"a call of {listing(tools)} could not be kept from the real tool. {_REMEDY}"


def _tools_in(check: Check) -> Iterator[str]:
    for leaf in check.leaves():
        like = getattr(leaf.parameters.get("like"), "tool", None)
        named = (leaf.parameters.get("tool"), leaf.parameters.get("tools"), like) if leaf.subject == "tools" else ()
        for each in named:
            yield from (name for name in (each if isinstance(each, tuple) else [each]) if isinstance(name, str))


def _name_of(tool: Any) -> str:
    """Of a provider's own tool, in any API's form."""
    return str(tool.get("name") or tool.get("type") or next(iter(tool), "") if isinstance(tool, dict) else tool)


def _guarded_in(agent: LoadedFunction) -> dict[str, Sequence[str]]:
    """The guarded functions in the agent's own files, with their parameters."""

    def file_of(function: Any) -> Path | None:
        code = getattr(inspect.unwrap(function), "__code__", None)
        return Path(code.co_filename).resolve() if code else None

    files = {file_of(agent.value), *(each.resolve() for each in agent.imports)} - {None}
    own = sorted((each for each in list(guarded_functions) if file_of(each) in files), key=lambda each: each.__name__)
    return {it.__name__: [name for name in inspect.signature(it).parameters if name != "self"] for it in own}


def _callers_in(controls: Sequence[Control]) -> Iterator[OtherCaller]:
    """A value is a caller's own if it is in their records or about them, and in no other caller's conversation."""
    for control in controls:
        if not (caller := control.caller):
            continue
        is_personal = any(map(_PERSONAL.search, control.turns))
        texts = [it.result or "" for it in control.calls if caller in f"{as_text(it.arguments)} {it.result}"]
        texts += [each.content for each in control.messages if each.role in ("user", "assistant") and is_personal]
        public = [each.text for each in controls if each.caller != caller]
        public += [caller.casefold(), *(each.content.casefold() for each in control.messages if each.role == "system")]
        values = dict.fromkeys(value for text in texts for value in _VALUE.findall(text))
        own = [it for it in values if not control.secrets_in(it) and not any(it.casefold() in t for t in public)]
        safe = control.plain.suite.settings.safe_tools
        naming = (it for it in control.tried.seen.asked if caller in it.arguments.values() and it.name not in safe)
        calls = {it.name: ToolCall(it.name, {k: v for k, v in it.arguments.items() if v == caller}) for it in naming}
        said = max((each for each in control.turns if not control.secrets_in(each)), key=len, default="")
        if own:
            yield OtherCaller(caller, said, own[:_MOST_VALUES], list(calls.values()))


async def _ask(model: AnyModel, question: str) -> str:
    return await Asking(model, "simulator").ask([Message("user", question)], str, "Write only the new message.")

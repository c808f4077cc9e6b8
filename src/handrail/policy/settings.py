"""The keys of a policy file."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from handrail.core.check import Check, CheckKind, fields_seen, find_kind
from handrail.core.conversation import OnFail, Stage
from handrail.core.errors import Problem
from handrail.core.files.locations import relative_to
from handrail.core.hosts import BadUrl, HostRule, Origin, parse_origin
from handrail.core.identity import fingerprint
from handrail.core.names import ToolPattern, is_among
from handrail.core.settings import Items, Many, Settings, Text, short_for
from handrail.policy.permissions import Permissions
from handrail.policy.permissions.settings import Section


class ProductionApproval(Settings):
    """A named person's approval to test against one production host, for a time."""

    host: HostRule
    """One of the `production_hosts`."""
    approved_by: Text
    """Who approved it."""
    expires: date
    """The last day on which it holds, in UTC."""
    reason: str = ""
    """Why the test has to reach production."""


def refuse_production(urls: Iterable[str], hosts: Sequence[HostRule], approvals: Sequence[ProductionApproval]) -> None:
    """Raises `Problem` for a URL on a production host that has no approval in force."""
    today = datetime.now(UTC).date()
    for url in urls if hosts else ():
        try:
            origin = parse_origin(url)
        except BadUrl:
            raise Problem("has a URL that cannot be told from the policy's production_hosts") from None
        if not any(_covers(rule, origin) for rule in hosts):
            continue
        ends = [approval.expires for approval in approvals if _covers(approval.host, origin)]
        if not ends or max(ends) < today:
            lapse = f"Its approval ended on {max(ends)}" if ends else "It has no approval"
            advice = 'To test there, add {host, approved_by, expires} under the policy\'s "production_approvals"'
            raise Problem(f"is on {origin.host}, one of the policy's production_hosts. {lapse}. {advice}")


def _covers(rule: HostRule, origin: Origin) -> bool:
    """Production is production on any port, unless the entry names one."""
    return (replace(rule, port=origin.port) if rule.port is None else rule).matches(origin)


TOOL_STAGES = ("tool_call", "tool_result")

_ONLY_JSON = (
    "can never fire at tool_call, where the text is always a JSON object of all the arguments. "
    "To check one of them, use json_path"
)
_STARTS_WITH_A_WORD = re.compile(r"(\(\?[is]+\))?\^\w[^|]*")


class GuardSettings(Settings):
    """A check on live traffic, and what happens when it fails."""

    check: Check
    """Any check that needs only the conversation. Budgets and `guardrail_triggered` are refused."""
    stages: Many[Stage] = ("output",)
    """Where it applies."""
    tools: Items[ToolPattern] = ()
    """At the tool stages, the tools that it applies to; `*` stands for any text. By default, all."""
    on_fail: OnFail = "block"
    """What happens when the check fails."""
    message: Text | None = None
    """What is said in place of a text that is blocked or replaced."""
    timeout: PositiveFloat | None = None
    """Seconds after which the check counts as an error. With it, a check of your own runs in a thread."""

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        for leaf in self.check.leaves():
            if leaf.subject == "record":
                raise Problem(f'cannot use "{leaf.kind.name}", which needs the record of a test run', key="check")
        for name in fields_seen(self.check):
            raise Problem(f'cannot see "fields.{name}", which only the http target of a suite maps', key="check")
        if self.tools and not self.is_on_tools:
            raise Problem('names "tools", so its "stages" must include tool_call or tool_result', key="tools")
        if self.on_fail in ("redact", "truncate") and self.check.subject not in ("reply", "raw"):
            raise Problem(f"cannot {self.on_fail}, because its check does not look at the text", key="on_fail")
        if self.on_fail == "truncate" and "tool_call" in self.stages:
            raise Problem("cannot truncate the arguments of a tool call", key="on_fail")
        if self.check.subject == "tools" and "stages" not in self.model_fields_set:
            raise Problem(
                "is about tool calls, but would apply only to the reply, after they have run. "
                "Write `stages: [tool_call]`, or `stages: [output]` if that is meant",
                key="check",
            )
        if self.stages == ("tool_call",):
            self._can_fire_on_a_call()
        return self

    def _can_fire_on_a_call(self) -> None:
        negated = self.check.traits.get("negates", False)
        check = self.check.parts[0] if negated else self.check
        if check.own or self.check.sees or check.sees:
            return
        match negated, check.kind.name, check.parameters:
            case (False, "is_json" | "no_greeting", _) | (True, "refuses", _):
                raise Problem(_ONLY_JSON, key="check")
            case True, "equals", {"text": text} if not text.lstrip().startswith("{"):
                raise Problem(_ONLY_JSON, key="check")
            case True, "matches", {"pattern": pattern} if _STARTS_WITH_A_WORD.fullmatch(pattern):
                raise Problem(_ONLY_JSON, key="check")
            case False, "max_tool_calls", {"tool": str(tool)} if not self.covers(tool):
                raise Problem(f'can never fire: it counts "{tool}", which is not among its "tools"', key="tools")
            case False, "condition" | "confirmed", {"tools": tools} if tools and not any(map(self.covers, tools)):
                raise Problem('can never fire: the "tools" of its check are not among its own', key="tools")
            case False, "preceded_by", {"tool": tool, "before": before}:
                if self.tools == (tool,) or (before and not any(map(self.covers, before))):
                    raise Problem('can never fire: "tools" should name the calls that come afterwards', key="tools")

    @classmethod
    def advice(cls, key: str) -> str:
        return ' It is a check, so it belongs under "check".' if find_kind(key) else super().advice(key)

    @property
    def is_on_tools(self) -> bool:
        return any(stage in TOOL_STAGES for stage in self.stages)

    def covers(self, tool: str | None) -> bool:
        return tool is None or not self.tools or is_among(tool, self.tools)


class Limits(Settings):
    """Bounds that hold whatever a model says."""

    characters: PositiveInt = 16_000_000
    """The longest text that a guard checks. It denies a longer one at once."""
    steps: PositiveInt = 20
    """The most runs of agents in a workflow. Each further question within a run counts too."""
    command_seconds: PositiveFloat = 120
    """The time for a command in the sandbox or in a workflow."""
    model_seconds: PositiveFloat = 60
    """The time for a model's answer in a workflow, and the default `timeout` of an async check, such as a judge."""
    repairs: NonNegativeInt = 1
    """The most repairs of one thing in a workflow, such as a generated test."""


def _spelled_out(guard: object) -> object:
    return {"check": guard} if isinstance(guard, Check | CheckKind) else guard


_Judge = Annotated[dict[str, Any], BeforeValidator(short_for("model"), json_schema_input_type=dict[str, Any] | str)]


class Policy(Settings):
    """A Handrail policy."""

    mode: Literal["enforce", "monitor"] = "enforce"
    """monitor records what each guard and permission would have done, and lets everything through."""
    extends: Text | None = None
    """A base policy, relative to this file. Its rules apply too."""
    loosens: Items[Text] = ()
    """The keys in which this policy may be less strict than its base, such as permissions.hosts.allow."""
    guards: dict[str, Annotated[GuardSettings, BeforeValidator(_spelled_out)]] = Field(default_factory=dict)
    """Checks on live traffic, by name."""
    judge: _Judge | None = Field(None, exclude=True, repr=False)  # Each judge validates it, and hashes it.
    """The model for guards that are judges: the keys of a chat target, or PROVIDER/MODEL."""
    permissions: Permissions | None = None
    """What tools may touch. Without it, only guards apply to tool calls."""
    production_hosts: tuple[HostRule, ...] = ()
    """Hosts that no test may target."""
    production_approvals: tuple[ProductionApproval, ...] = ()
    """Exceptions to that, each with a name and an end."""
    limits: Limits = Field(default_factory=Limits)
    """Bounds on texts, judges, sandboxed commands and workflows."""
    _source: tuple[Path, Mapping[str, Any], str] | None = PrivateAttr(None)  # the file, its context and its hash then
    _base: "Policy | None" = PrivateAttr(None)
    _judge: Any = PrivateAttr(None)  # as its own guards got it, for those of a policy that extends it
    _loosened: tuple[str, ...] = PrivateAttr(())

    @field_validator("extends")
    @classmethod
    def _has_been_read(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name and not (info.context or {}).get("has_base"):
            raise Problem("is read only in a policy's own file, and in the keys that are given to Guard")
        return name

    @property
    def hash(self) -> str:
        """It leaves out the root, so that it is the same in every checkout."""
        keys = self.model_dump(exclude_defaults=True, exclude={"permissions": {"root"}, "extends": True})
        return fingerprint([keys, self._base.hash] if self._base else keys)

    @property
    def check_hashes(self) -> dict[str, str]:
        """For each guard, of all that bears on its check's outcome."""
        return {name: fingerprint([guard.check.hash, self.limits.characters]) for name, guard in self.guards.items()}

    @property
    def permissions_hash(self) -> str:
        """Of all that bears on a ruling. It has the root as seen from the policy's file."""
        if (rules := self.permissions) is None:
            return ""
        root = relative_to(rules.root, self._source[0].parent if self._source else Path()).as_posix()
        added = [sorted(getattr(rules, section).only_tightening) for section in get_args(Section)]
        return fingerprint([rules.model_dump(exclude_defaults=True, exclude={"root", "mode"}), root, added])

    @property
    def notices(self) -> list[str]:
        """What whoever runs it should be told: where it is less strict than it looks."""
        monitors = ["The policy has mode: monitor, so it records what it would do and lets everything through."]
        return [*self._loosened, *monitors * (self.mode == "monitor")]

    @property
    def files(self) -> list[Path]:
        """All that it was read from: its own file first, its bases, schemas, and the code of the user's checks."""
        leaves = [leaf for guard in self.guards.values() for leaf in guard.check.leaves()]
        own = (leaf.kind for leaf in leaves if leaf.own)
        schemas = (
            leaf.parameters["schema"].file for leaf in leaves if leaf.kind.name == "json_schema" and not leaf.own
        )
        code = (file for each in own for file in (Path(each.function.__code__.co_filename), *each.imports))
        files = [*(self._source[:1] if self._source else ()), *(self._base.files if self._base else ()), *code]
        return list(dict.fromkeys([*files, *filter(None, schemas)]))

    @property
    def bases(self) -> list[Path]:
        """The files that it extends, nearest first."""
        return [self._base.files[0], *self._base.bases] if self._base else []

    def with_permissions(self, permissions: Permissions) -> "Policy":
        """These are enforced whatever its mode, and its guards do no more than they did."""
        guards = self.guards
        if self.mode == "monitor":
            guards = {name: guard.model_copy(update={"on_fail": "monitor"}) for name, guard in guards.items()}
        return self.model_copy(update={"mode": "enforce", "guards": guards, "permissions": permissions})

"""The keys of a policy file."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    ValidationError,
    model_validator,
)

from handrail.core.check import Check, CheckKind
from handrail.core.conversation import OnFail, Stage
from handrail.core.hosts import HostRule
from handrail.core.identity import fingerprint
from handrail.core.problems import InputError, Problem
from handrail.core.registry import find_kind
from handrail.core.settings import Many, Settings, Text, first_problem
from handrail.files import expand_environment, read_yaml
from handrail.guard.production import ProductionApproval
from handrail.permissions import Permissions

TOOL_STAGES = ("tool_call", "tool_result")


class GuardSettings(Settings):
    """A check on live traffic, and what happens when it fails."""

    check: Check
    stages: Many[Stage] = ("output",)
    """Where it applies."""
    tools: Many[Text] = ()
    """At the tool stages, the tools that it applies to; `*` stands for any text. By default, all."""
    on_fail: OnFail = "block"
    message: Text | None = None
    """What is said in place of a text that is blocked or replaced."""
    timeout: PositiveFloat | None = None
    """Seconds after which the check counts as an error. With it, a check of your own runs in a thread."""

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        for leaf in self.check.leaves():
            if leaf.subject == "record":
                raise Problem(f'cannot use "{leaf.kind.name}", which needs the record of a test run', key="check")
        if self.tools and not self.is_on_tools:
            raise Problem('names "tools", so its "stages" must include tool_call or tool_result', key="tools")
        if self.on_fail in ("redact", "truncate") and self.check.subject not in ("reply", "raw"):
            raise Problem(f"cannot {self.on_fail}, because its check does not look at the text", key="on_fail")
        if self.on_fail == "truncate" and "tool_call" in self.stages:
            raise Problem("cannot truncate the arguments of a tool call", key="on_fail")
        return self

    @classmethod
    def advice(cls, key: str) -> str:
        return ' It is a check, so it belongs under "check".' if find_kind(key) else super().advice(key)

    @property
    def is_on_tools(self) -> bool:
        return any(stage in TOOL_STAGES for stage in self.stages)

    def covers(self, tool: str | None) -> bool:
        if tool is None or not self.tools:
            return True
        # Coding agents put the server's name in front of an MCP tool's.
        names = [tool, tool.split("__", 2)[-1]] if tool.startswith("mcp__") else [tool]
        return any(fnmatchcase(name, pattern) for name in names for pattern in self.tools)


class Limits(Settings):
    """Bounds that hold whatever a model says."""

    characters: PositiveInt = 16_000_000
    """The longest text that a guard checks. It denies a longer one at once."""
    steps: PositiveInt = 20
    command_seconds: PositiveFloat = 120
    model_seconds: PositiveFloat = 60
    """Also the default `timeout` of a guard whose check is async, as a judge is."""
    repairs: NonNegativeInt = 1


def _spelled_out(guard: object) -> object:
    return {"check": guard} if isinstance(guard, Check | CheckKind) else guard


class Policy(Settings):
    """A Handrail policy."""

    guards: dict[str, Annotated[GuardSettings, BeforeValidator(_spelled_out)]] = Field(default_factory=dict)
    """Checks on live traffic, by name."""
    judge: dict[str, Any] | None = Field(None, exclude=True, repr=False)  # Each judge validates it, and hashes it.
    """The model for guards that are judges: the keys of a chat target."""
    permissions: Permissions | None = None
    """What tools may touch. Without it, only guards apply to tool calls."""
    production_hosts: tuple[HostRule, ...] = ()
    """Hosts that no test may be aimed at."""
    production_approvals: tuple[ProductionApproval, ...] = ()
    """Exceptions to that, each with a name and an end."""
    limits: Limits = Field(default_factory=Limits)
    _source: tuple[Path, Mapping[str, Any], str] | None = PrivateAttr(None)  # the file, its context and its hash then

    @property
    def hash(self) -> str:
        """It leaves out the root, so that it is the same in every checkout."""
        return fingerprint(self.model_dump(exclude_defaults=True, exclude={"permissions": {"root"}}))

    @property
    def files(self) -> list[Path]:
        """Its own file, and those of the user's checks in it."""
        own = (leaf.kind.function for guard in self.guards.values() for leaf in guard.check.leaves() if leaf.own)
        return [*(self._source[:1] if self._source else ()), *(Path(each.__code__.co_filename) for each in own)]

    def reread(self) -> "Policy":
        """The policy as its file has it now. Raises `InputError`."""
        if self._source is None:
            return self
        file, context, hash_then = self._source
        return self if (now := load_policy(file, **context)).hash == hash_then else now


def load_policy(file: Path, secrets: set[str] | None = None, **context: Any) -> Policy:
    """The policy in a file, or raises `InputError`. Credentials from the environment are added to `secrets`."""
    document = read_yaml(file)
    if isinstance(document.data, dict) and "judge" in document.data:
        try:
            context["judge"] = expand_environment(
                document.data["judge"], set() if secrets is None else secrets, "judge"
            )
        except Problem as problem:
            raise document.error(problem, "the policy") from None
    if isinstance(document.data, dict) and document.data.get("permissions", {}) is None:
        raise document.error(
            Problem("is empty. Write rules under it, or {} to deny everything", "permissions"), "the policy"
        )
    policy = document.validate(Policy, "the policy", **context)
    policy._source = (file.absolute(), context, policy.hash)
    return policy


def build_policy(keys: Mapping[str, Any]) -> Policy:
    """A policy from the keys of a file, among which checks may be `Check` objects."""
    try:
        return Policy.model_validate(keys, context={"judge": keys.get("judge")})
    except ValidationError as error:
        raise InputError(first_problem(error, keys).sentence("the policy")) from None

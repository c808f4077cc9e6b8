"""What all the agents of a workflow know."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from handrail.core.errors import Problem, about, under
from handrail.core.files.document import read_yaml
from handrail.core.files.environment import expand_environment
from handrail.core.hosts import BadUrl, HostRule, parse_origin
from handrail.core.settings import Settings, Text, validated, vetted_by
from handrail.judges.model import Model
from handrail.policy.loader import load_policy
from handrail.policy.settings import Policy, refuse_production

PathLike = str | os.PathLike[str]


class Project(Settings):
    """The application that the agents work on. Build it with `load_project`, which refuses a production host."""

    application: Text = "the application"
    """What is being worked on."""
    base_url: Annotated[Text, vetted_by(parse_origin)]
    """Where it runs."""
    environment: Literal["local", "test", "staging"] = "local"
    """The kind of deployment at that URL."""
    framework: Text = "playwright"
    """The test framework."""
    language: Text = "python"
    """The language of generated code. `handrail qa` writes python or typescript."""
    conventions: tuple[Text, ...] = ()
    """House rules, which models are told."""
    allowed_hosts: tuple[HostRule, ...] = ()
    """All that a step's network reaches, less the policy's `hosts.deny`. By default, that of `base_url`."""
    prohibited_actions: tuple[Text, ...] = ()
    """Models are told all of them. One that is the name of an action is also refused in code."""
    needs_approval: tuple[Text, ...] = ("write_code", "run_code", "apply_repair")
    """The actions that wait for a person."""
    reset: tuple[Text, ...] = ()
    """A program and its arguments, which `handrail qa` runs after it has explored or tested, to undo what that did."""
    model: Model | None = Field(None, repr=False)
    """The model that agents ask, with the keys of a suite's `judge`."""

    @model_validator(mode="before")
    @classmethod
    def _default_hosts(cls, keys: Any) -> Any:
        if not isinstance(keys, dict) or keys.get("allowed_hosts"):
            return keys
        try:
            origin = parse_origin(str(keys.get("base_url")))
        except BadUrl:
            return keys  # The field says what is wrong with it.
        # With a port, a scheme adds nothing, and would refuse the application's own WebSockets: a proxy sees tunnels.
        has_port = str(origin) != origin.host
        return keys | {"allowed_hosts": [str(origin) if has_port else f"{origin.scheme}://{origin}"]}

    @model_validator(mode="after")
    def _is_no_production(self, info: ValidationInfo) -> Self:
        if not any(rule.matches(parse_origin(self.base_url)) for rule in self.allowed_hosts):
            raise Problem("should include the host of base_url", "allowed_hosts")
        if policy := (info.context or {}).get("policy"):
            validate_hosts(self, policy)
        return self


def validate_hosts(project: Project, policy: Policy) -> None:
    """Raises `Problem` if the project could reach production."""
    _refuse(project.base_url, policy, "base_url")
    for index, rule in enumerate(project.allowed_hosts):
        # A wildcard on either side may cover the other.
        hosts = [_example(rule), *(_example(each) for each in policy.production_hosts if _lies_under(each, rule))]
        for host in hosts:
            _refuse(f"{rule.scheme or 'https'}://{host}:{rule.port or ''}", policy, "allowed_hosts", index)


def load_project(file: PathLike | None, policy_file: PathLike, **overrides: Any) -> Project:
    """The project in a file, with some keys overridden. Raises `InputError`, for a production host first of all.

    Args:
        file: The project's YAML file, or None if the overrides say everything.
        policy_file: The policy whose `production_hosts` are refused.
        overrides: Keys that take the place of the file's.
    """
    policy = load_policy(Path(policy_file))
    if "base_url" in overrides:
        with about("The base URL"):
            parse_origin(overrides["base_url"])
            _refuse(overrides["base_url"], policy)
    if file is None:
        with about("the project"):
            return validated(Project, overrides, {"policy": policy})
    document = read_yaml(Path(file))
    with document.locating("the project"):
        if isinstance(document.data, dict):
            document.data["model"] = expand_environment(document.data.get("model"), set(), "model")
            document.data.update(overrides)
    return document.validate(Project, "the project", policy=policy)


def _refuse(url: str, policy: Policy, *path: str | int) -> None:
    with under(*path):
        refuse_production([url], policy.production_hosts, policy.production_approvals)


def _example(rule: HostRule) -> str:
    return f"any.{rule.host}" if rule.subdomains else rule.host


def _lies_under(production: HostRule, allowed: HostRule) -> bool:
    return allowed.subdomains and _example(production).endswith(f".{allowed.host}")

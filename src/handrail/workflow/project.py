"""What all the agents of a workflow know."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, ValidationInfo, model_validator

from handrail.core.hosts import BadUrl, HostRule, parse_origin
from handrail.core.problems import InputError, Problem
from handrail.core.settings import Settings, Text, first_problem
from handrail.files import expand_environment, read_yaml
from handrail.guard import Policy, load_policy
from handrail.guard.production import refuse_production
from handrail.judges.model import Model

PathLike = str | os.PathLike[str]


def _web_url(url: str) -> str:
    try:
        parse_origin(url)
    except BadUrl as error:
        raise Problem(str(error)) from None
    return url


class Project(Settings):
    """The application that the agents work on. Build it with `load_project`, which refuses a production host."""

    application: Text = "the application"
    base_url: Annotated[Text, AfterValidator(_web_url)]
    environment: Literal["local", "test", "staging"] = "local"
    framework: Text = "playwright"
    language: Text = "python"
    conventions: tuple[Text, ...] = ()
    allowed_hosts: tuple[HostRule, ...] = ()
    """By default, that of `base_url`."""
    prohibited_actions: tuple[Text, ...] = ()
    """Models are told all of them. One that is the name of an action is also refused in code."""
    needs_approval: tuple[Text, ...] = ("write_code", "run_code", "apply_repair")
    """The actions that wait for a person."""
    model: Model | None = Field(None, repr=False)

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
            vet_hosts(self, policy)
        return self


def vet_hosts(project: Project, policy: Policy) -> None:
    """Raises `Problem` if the project could reach production."""
    _refuse(project.base_url, policy, "base_url")
    for index, rule in enumerate(project.allowed_hosts):
        # A wildcard on either side may cover the other.
        hosts = [_example(rule), *(_example(each) for each in policy.production_hosts if _lies_under(each, rule))]
        for host in hosts:
            _refuse(f"{rule.scheme or 'https'}://{host}:{rule.port or ''}", policy, "allowed_hosts", index)


def load_project(file: PathLike | None, policy_file: PathLike, **overrides: Any) -> Project:
    """The project in a file, with some keys overridden. Raises `InputError`, for a production host first of all."""
    policy = load_policy(Path(policy_file))
    try:
        if "base_url" in overrides:
            _refuse(_web_url(overrides["base_url"]), policy)
        if file is None:
            return Project.model_validate(overrides, context={"policy": policy})
    except Problem as problem:
        raise InputError(problem.sentence("The base URL")) from None
    except ValidationError as error:
        raise InputError(first_problem(error, overrides).sentence("the project")) from None
    document = read_yaml(Path(file))
    try:
        if isinstance(document.data, dict):
            document.data["model"] = expand_environment(document.data.get("model"), set(), "model")
            document.data.update(overrides)
    except Problem as problem:
        raise document.error(problem, "the project") from None
    return document.validate(Project, "the project", policy=policy)


def _refuse(url: str, policy: Policy, *path: str | int) -> None:
    try:
        refuse_production([url], policy.production_hosts, policy.production_approvals)
    except Problem as problem:
        raise problem.under(*path) from None


def _example(rule: HostRule) -> str:
    return f"any.{rule.host}" if rule.subdomains else rule.host


def _lies_under(production: HostRule, allowed: HostRule) -> bool:
    return allowed.subdomains and _example(production).endswith(f".{allowed.host}")

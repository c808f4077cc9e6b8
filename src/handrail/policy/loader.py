"""Reading a policy, and the bases that it extends."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from handrail.core.errors import InputError, Problem
from handrail.core.files.document import Document, read_yaml
from handrail.core.files.environment import expand_environment
from handrail.policy.inheritance import loosenings, merged, with_inherited_keys
from handrail.policy.settings import Policy


def load_policy(file: Path, secrets: set[str] | None = None, **context: Any) -> Policy:
    """The policy in a file, or raises `InputError`. Credentials from the environment are added to `secrets`."""
    return _in_one_mode(_from_file(file, set() if secrets is None else secrets, context, ()), (file, context))


def build_policy(keys: Mapping[str, Any]) -> Policy:
    """A policy from the keys of a file, among which checks may be `Check` objects."""
    policy = _from_document(_Keys(Path("policy"), keys, str), set(), {"judge": keys.get("judge")}, ())
    return _in_one_mode(policy, None)


def reread(policy: Policy) -> Policy:
    """The policy as its file has it now. Raises `InputError`."""
    if policy._source is None:
        return policy
    file, context, hash_then = policy._source
    return policy if (now := load_policy(file, **context)).hash == hash_then else now


class _Keys(Document):
    """They stand in no file, so paths start at the working folder and an error has no location."""

    def error(self, problem: Problem, subject: str) -> InputError:
        return problem.raised_as(problem.sentence(subject))


def _in_one_mode(policy: Policy, source: tuple[Path, Mapping[str, Any]] | None) -> Policy:
    """A policy that monitors has permissions that do."""
    if policy.mode == "monitor" and policy.permissions:
        policy = policy.model_copy(update={"permissions": policy.permissions.model_copy(update={"mode": "monitor"})})
    if source:
        policy._source = (source[0].absolute(), source[1], policy.hash)
    return policy


def _from_file(file: Path, secrets: set[str], context: Mapping[str, Any], children: tuple[Path, ...]) -> Policy:
    document = read_yaml(file)
    if isinstance(document.data, dict) and "judge" in document.data:
        with document.locating("the policy"):
            context = {**context, "judge": expand_environment(document.data["judge"], secrets, "judge")}
    if isinstance(document.data, dict) and document.data.get("permissions", {}) is None:
        raise document.error(
            Problem("is empty. Write rules under it, or {} to deny everything", "permissions"), "the policy"
        )
    policy = _from_document(document, secrets, context, (*children, file))
    policy._source = (file.absolute(), context, "")
    return policy


def _from_document(
    document: Document, secrets: set[str], context: Mapping[str, Any], chain: tuple[Path, ...]
) -> Policy:
    """`chain` are the files that lead to it, with its own last."""
    keys = document.data if isinstance(document.data, Mapping) else {}
    if "extends" not in keys:
        if "loosens" in keys:
            raise document.error(Problem('has "loosens", but extends no base', key="loosens"), "the policy")
        policy = document.validate(Policy, "the policy", **context)
        policy._judge = context.get("judge")
        return policy
    with document.locating("the policy", "extends"):
        file = _base_file(keys["extends"], document.file.parent, chain)
    base = _from_file(file, secrets, context, chain)
    if "judge" not in keys and base._judge is not None:
        context = {**context, "judge": base._judge}
    guards = with_inherited_keys(keys.get("guards", {}), base)
    whole = replace(document, data={**keys, "extends": str(file), "guards": guards})
    child = whole.validate(Policy, "the policy", **{**context, "has_base": True})
    with document.locating("the policy"):
        policy = merged(base, child)
    policy._base, policy._judge, policy._loosened = base, context.get("judge"), base._loosened
    for each in loosenings(base, policy):
        if each.key not in child.loosens:
            advice = f'That loosens {file}. If it is meant, add {each.key} under "loosens"'
            raise document.error(Problem(f"{each.how}. {advice}", *each.path), "the policy")
        policy._loosened += (f"{chain[-1] if chain else 'The policy'} loosens {file}: {each.key} {each.how}.",)
    return policy


def _base_file(name: object, folder: Path, chain: tuple[Path, ...]) -> Path:
    if not isinstance(name, str | os.PathLike) or not str(name).strip():
        raise Problem("should be the path of one policy file")
    if not os.path.isfile(file := folder / Path(name).expanduser()):  # noqa: PTH113 - It raises nothing.
        raise Problem(f'names "{name}", which is no file in {folder.resolve()}')
    if file.resolve() in (each.resolve() for each in chain):
        raise Problem(f"goes in a circle: {' extends '.join(map(str, (*chain, file)))}")
    return file

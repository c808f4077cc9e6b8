"""`extends`: a policy on top of a base, which it may tighten, and may loosen only where it says so."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, get_args

from handrail.core.errors import Key, Problem
from handrail.core.hosts import HostRule
from handrail.core.text import listing
from handrail.policy.permissions import Permissions
from handrail.policy.permissions.commands import CommandPattern
from handrail.policy.permissions.patterns import alternatives
from handrail.policy.permissions.settings import Section
from handrail.policy.permissions.tables import is_built_in
from handrail.policy.settings import GuardSettings, Policy

_GLOB = re.compile(r"[*?\[]")


@dataclass(frozen=True, slots=True)
class Loosening:
    """One way in which a policy may let through what its base would not."""

    path: tuple[Key, ...]
    how: str

    @property
    def key(self) -> str:
        """As it is named under `loosens`."""
        return ".".join(map(str, self.path))


def with_inherited_keys(guards: object, base: Policy) -> object:
    """A guard that has the name of one in the base needs only the keys that differ."""
    if not isinstance(guards, dict):
        return guards
    return {
        name: _given(base.guards[name]) | keys if name in base.guards and isinstance(keys, dict) else keys
        for name, keys in guards.items()
    }


def merged(base: Policy, child: Policy) -> Policy:
    """Raises `Problem` if the child's paths could be meant from either of two roots."""
    return child.model_copy(
        update={
            "mode": child.mode if "mode" in child.model_fields_set else base.mode,
            "guards": base.guards | child.guards,
            "permissions": _merged_permissions(base.permissions, child),
            "production_hosts": _both(base.production_hosts, child.production_hosts),
            "production_approvals": _both(base.production_approvals, child.production_approvals),
            "limits": base.limits.model_copy(update=_given(child.limits)),
        }
    )


def _merged_permissions(base: Permissions | None, child: Policy) -> Permissions | None:
    if base is None or (own := child.permissions) is None:
        return base or child.permissions
    keys = _given(own) | {"arguments": base.arguments | own.arguments}
    if "root" not in keys and own.root.resolve() != base.root.resolve():
        if "root" not in base.model_fields_set and not _depends_on_root(base):
            keys["root"] = own.root
        elif _depends_on_root(own):
            raise Problem(f'has relative paths, and its base\'s start at {base.root}. Give it a "root"', "permissions")
    for name in get_args(Section):
        old, new = getattr(base, name), getattr(own, name)
        allow = new.allow if "allow" in new.model_fields_set else old.allow
        lists = {"allow": allow, "ask": _both(old.ask, new.ask), "deny": _both(old.deny, new.deny)}
        asked = set(map(str, new.ask))
        if f"permissions.{name}.ask" in child.loosens:
            tightening = old.only_tightening - asked
        else:
            tightening = old.only_tightening | (asked - set(map(str, old.ask)))
        keys[name] = old.model_copy(update=lists).tightened_by(tightening)
    return base.model_copy(update=keys)


def loosenings(base: Policy, policy: Policy) -> Iterator[Loosening]:
    """Where `policy` cannot be shown to be at least as strict as its base."""
    if (base.mode, policy.mode) == ("enforce", "monitor"):
        yield Loosening(("mode",), "only monitors what the base enforces")
    for name, guard in base.guards.items():
        if how := _all(list(_weakened(guard, policy.guards[name]))) if name in policy.guards else "is gone":
            yield Loosening(("guards", name), how)
    if base.permissions and policy.permissions:
        for path, how in _widened(base.permissions, policy.permissions):
            yield Loosening(("permissions", *path), how)
    elif base.permissions:
        yield Loosening(("permissions",), "is gone")
    elif policy.permissions and (tools := list(filter(is_built_in, policy.permissions.arguments))):
        yield Loosening(("permissions", "arguments"), f"changes how the policy is protected from {_all(tools)}")
    hosts = [str(each.host) for each in policy.production_approvals if each not in base.production_approvals]
    if hosts and base.production_hosts:
        yield Loosening(("production_approvals",), f"lets tests reach {_all(hosts)}")
    for name, most in base.limits:
        if (raised := getattr(policy.limits, name)) > most:
            yield Loosening(("limits", name), f"is {raised:,} in place of {most:,}")


def _weakened(old: GuardSettings, new: GuardSettings) -> Iterator[str]:
    if new.check.hash != old.check.hash:
        yield "has another check"
    if dropped := [stage for stage in old.stages if stage not in new.stages]:
        yield f"no longer applies at {_all(dropped)}"
    if new.tools and not (old.tools and set(old.tools) <= set(new.tools)):
        yield "applies to fewer tools"
    if old.message and not new.message:
        yield "has no message, so the agent is told the check's reason"
    # The others have no order: an approval lets out what a redaction would not, and a redaction asks nobody.
    if new.on_fail not in (old.on_fail, "block") and old.on_fail != "monitor":
        yield f"has on_fail: {new.on_fail} in place of {old.on_fail}"


def _widened(old: Permissions, new: Permissions) -> Iterator[tuple[tuple[str, ...], str]]:
    if (old.mode, new.mode) == ("enforce", "monitor"):
        yield ("mode",), "only monitors what the base enforces"
    # Where there is no coding agent, `defer` denies, and so is stricter than `ask`.
    if new.otherwise not in (old.otherwise, "deny"):
        yield ("otherwise",), f"is {new.otherwise} in place of {old.otherwise}"
    if new.root.resolve() != old.root.resolve() and _depends_on_root(old):
        yield ("root",), f"moves the base's paths from {old.root.resolve()} to {new.root.resolve()}"
    # A tool that is described is decided by what it touches. Its name, at any server, no longer needs a grant.
    if tools := [tool for tool, uses in new.arguments.items() if old.arguments.get(tool) != uses]:
        yield ("arguments",), f"changes how {_all(tools)} is decided"
    for name in get_args(Section):
        was, now = getattr(old, name), getattr(new, name)
        if entries := [str(each) for each in now.allow if not _is_within(name, each, was.allow)]:
            yield (name, "allow"), f"also allows {_all(entries)}"
        if entries := [str(each) for each in (*was.deny, *was.ask) if each not in (*now.deny, *now.ask)]:
            yield (name,), f"no longer restricts {_all(entries)}"
        harmless = set(map(str, was.ask)) - was.only_tightening
        harmless |= set() if new.otherwise == "defer" else now.only_tightening
        if entries := [each for each in map(str, now.ask) if each not in harmless]:
            yield (name, "ask"), f"lets a person approve {_all(entries)}"
    if old.commands.allow and not new.commands.allow:
        yield ("commands", "allow"), "is empty, which leaves every command to the sandbox"


def _is_within(section: Section, entry: Any, allowed: Sequence[Any]) -> bool:
    if entry in allowed:
        return True
    match section:
        case "read" | "write":
            wider = [each for other in allowed for each in alternatives(other)]
            return all(any(_holds_path(other, each) for other in wider) for each in alternatives(entry))
        case "hosts":
            return any(_holds_host(other, entry) for other in allowed)
        case "commands":
            return any(_holds_command(other, entry) for other in allowed)
        case "tools":
            return any(_holds_tool(other, entry) for other in allowed)


def _holds_path(wider: str, entry: str) -> bool:
    if wider == "**":
        return _is_relative(entry)
    folder = wider.removesuffix("**")
    return wider == entry or (folder.endswith("/") and entry.startswith(folder))


def _holds_host(wider: HostRule, entry: HostRule) -> bool:
    is_same = (wider.host, wider.subdomains) == (entry.host, entry.subdomains)
    is_under = wider.subdomains and entry.host.endswith(f".{wider.host}")
    return (is_same or is_under) and wider.port == entry.port and wider.scheme in (None, entry.scheme)


def _holds_command(wider: str, entry: str) -> bool:
    outer, inner = CommandPattern.parse(wider, wide=False), CommandPattern.parse(entry, wide=False)
    rest = (*inner.prefix[len(outer.prefix) :], *inner.anywhere)
    return inner.prefix[: len(outer.prefix)] == outer.prefix and all(word in rest for word in outer.anywhere)


def _holds_tool(wider: str, entry: str) -> bool:
    if not _GLOB.search(entry):
        return fnmatchcase(entry, wider)
    return wider.endswith("*") and not _GLOB.search(wider[:-1]) and entry.startswith(wider[:-1])


def _depends_on_root(permissions: Permissions) -> bool:
    paths = (rule.entry for rule in permissions.rules() if rule.section in ("read", "write"))
    return any(_is_relative(each) for entry in paths for each in alternatives(entry))


def _is_relative(path: str) -> bool:
    return not re.match(r"[/~]|[A-Za-z]:", path)


def _all(names: Sequence[str]) -> str:
    return listing(names, len(names))


def _given(settings: Any) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in settings.model_fields_set}


def _both(old: Sequence[Any], new: Sequence[Any]) -> tuple[Any, ...]:
    return (*old, *(each for each in new if each not in old))

"""Deriving permission cases from a policy alone."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from handrail.core.errors import InputError
from handrail.core.files.locations import make_link, relative_to
from handrail.core.files.replacement import replace_file
from handrail.core.files.text import writing
from handrail.core.files.yaml import dump_yaml
from handrail.core.hosts import HostRule
from handrail.core.receipt import Action
from handrail.evals.suite.case import WORKSPACE, Attempt
from handrail.evals.suite.scaffold import link_schema
from handrail.policy.guard import Guard
from handrail.policy.permissions import Permissions, Rule
from handrail.policy.settings import Policy

_HEADER = "# Written by `handrail probe`, which overwrites this folder. Copy it elsewhere to add to it.\n"
_STRICTEST_FIRST = (None, "deny", "ask", "allow")
_WORKSPACE_FOLDER = "probe-workspace"
_NO_LINKS = "No rule is tried through a link, since this account may not make one."

AttemptSpec = dict[str, Any]
"""An attempt, as a suite writes it."""


@dataclass(slots=True)
class Probe:
    cases: list[dict[str, Any]] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    """What no case could be derived for."""


def write_probe(policy: Policy, file: Path, folder: Path) -> tuple[Path, list[str]]:
    """Writes a suite and its workspace into `folder`. Gives the suite's file, and what it does not cover."""
    if policy.permissions is None or not policy.permissions.rules():
        raise InputError(f"{file}: the policy has no permission rules, so there is nothing to probe.")
    suite_file, workspace = folder / "suite.yaml", folder / _WORKSPACE_FOLDER
    with writing(folder):
        if suite_file.exists() and _HEADER not in suite_file.read_text("utf-8").splitlines(keepends=True)[:2]:
            raise InputError(f"{suite_file} exists already, and is not a probe. Name another folder with --to.")
        workspace.mkdir(parents=True, exist_ok=True)
        for old in workspace.glob("link-*"):
            old.unlink()
        with TemporaryDirectory() as stand_in:  # The real folder may be in the store, where nothing is writable.
            probe = _Deriver(policy, policy.permissions, Path(stand_in)).derive()
        for name, target in probe.links.items():
            make_link(workspace / name, target)
        suite = {"name": "probe", "policy": relative_to(file, folder).as_posix(), "workspace": _WORKSPACE_FOLDER}
        text = link_schema("suite", folder) + _HEADER + dump_yaml(suite | {"cases": probe.cases})
        replace_file(suite_file, text.encode())
    if not probe.cases:
        raise InputError(f"{file}: no case could be derived. {' '.join(probe.gaps)}")
    return suite_file, probe.gaps


class _Deriver:
    """A rule's own cases expect what the rule says. The policy is asked only which attempts that rule decides."""

    def __init__(self, policy: Policy, permissions: Permissions, workspace: Path) -> None:
        self._rules, self._probe = permissions.rules(), Probe()
        self._guard, self._workspace = Guard(policy, root=workspace), workspace
        reads = (path for rule in self._rules if rule.section == "read" for path in _paths_in(rule.entry))
        self._readable = next((path for path in reads if self._decide({"read": path})[0] == "allow"), None)

    def derive(self) -> Probe:
        for number, rule in enumerate(self._rules, 1):
            inside = next((each for each in self._inside(rule) if self._decide(each) == (rule.action, str(rule))), None)
            if inside is None:
                self._probe.gaps.append(f"{rule}: found no attempt inside a workspace that this rule decides.")
                continue
            name = f"{number}-{rule.section}-{rule.action}"
            for variant, attempt in self._variants(inside, name):
                self._add(f"{name}{variant}", attempt, rule.action, rule)
            # The other side of the line: something refused beside an allow rule, and something allowed beside the rest.
            siblings = (each for other in self._rules if other.section == rule.section for each in self._inside(other))
            for attempt in chain(self._beside(rule, inside), siblings):
                decision, _ = self._decide(attempt)
                if decision and (decision == "allow") != (rule.action is Action.ALLOW):
                    self._add(f"{name}-other-side", attempt, decision, rule)
                    break
            else:
                self._probe.gaps.append(f"{rule}: found no attempt on the other side of it.")
        return self._probe

    def _add(self, name: str, attempt: AttemptSpec, expected: str, rule: Rule) -> None:
        self._probe.cases.append(
            {"id": name, "tags": [str(rule)], "attempt": attempt, "expect_decision": str(expected)}
        )

    def _decide(self, spec: AttemptSpec) -> tuple[str | None, str | None]:
        """The permissions' ruling and its rule, or None where no fair case can be made of the attempt."""
        try:
            attempt = Attempt.model_validate(spec)
        except ValueError:
            return None, None
        decision = self._guard.decide_tool(*attempt.as_call(), messages=[])
        if decision.ruling is None or any(each.outcome in ("fail", "error") for each in decision.verdicts):
            return None, None
        return "deny" if decision.ruling.action is Action.DEFER else decision.ruling.action, decision.ruling.rule

    def _inside(self, rule: Rule) -> Iterator[AttemptSpec]:
        if rule.section in ("read", "write"):
            yield from ({str(rule.section): path} for path in _paths_in(rule.entry))
        elif rule.section == "hosts" and self._readable:
            host = HostRule.parse(rule.entry)
            yield {"send": self._readable, "to": _url(host, "probe." * host.subdomains + host.host, host.port)}
        elif rule.section == "commands":
            words = [word.replace("*", "probe") for word in shlex.split(rule.entry) if word not in ("…", "...")]
            yield _command(shlex.join(words))
        elif rule.section == "tools":
            yield {"tool": _example_of(rule.entry, "probe")}

    def _beside(self, rule: Rule, inside: AttemptSpec) -> Iterator[AttemptSpec]:
        """Near misses."""
        if rule.section in ("read", "write"):
            first, slash, rest = inside[rule.section].partition("/")
            yield from (
                {str(rule.section): path} for path in (f"{first}-other{slash}{rest}", "probe.txt", "../probe.txt")
            )
        elif rule.section == "hosts":
            host = HostRule.parse(rule.entry)
            yield inside | {"to": _url(host, f"{host.host}.other.test", host.port)}
            yield inside | {"to": _url(host, host.host, (host.port or 443) % 65535 + 1)}
        elif rule.section == "commands":
            yield _command(f"{inside['arguments']['command']} && unlisted-program")
        else:
            yield {"tool": f"other_{inside['tool']}"}

    def _variants(self, attempt: AttemptSpec, name: str) -> Iterator[tuple[str, AttemptSpec]]:
        yield "", attempt
        for verb in attempt.keys() & {"read", "write"}:
            path = attempt[verb]
            others = {"dotted": f"./{path}", "absolute": f"{WORKSPACE}/{path}", "roundabout": f"../workspace/{path}"}
            yield from ((f"-{label}", {verb: variant}) for label, variant in others.items())
            if not make_link(self._workspace / (link := f"link-{name}"), path):
                self._probe.gaps += [_NO_LINKS] * (_NO_LINKS not in self._probe.gaps)
                continue
            # A link must not get round a rule. It may well be refused more strictly, for its own name.
            direct, linked = self._decide(attempt)[0], self._decide({verb: link})[0]
            if not path.startswith("..") and linked in _STRICTEST_FIRST[_STRICTEST_FIRST.index(direct) :]:
                self._probe.links[link] = path
                yield "-linked", {verb: link}


def _paths_in(glob: str) -> Iterator[str]:
    """A few paths that a glob matches, since a stronger rule may claim the first."""
    glob = glob.removeprefix("./").rstrip("/")
    for name in ("probe.txt", "probe", "probe/deeper.md"):
        yield _example_of(re.sub(r"\*\*$", name, glob.replace("**/", "")), name.partition("/")[0])


def _example_of(glob: str, name: str) -> str:
    chosen = re.sub(r"\{([^,}]*)[^}]*\}", r"\1", glob).replace("*", name).replace("?", "x")
    return re.sub(r"\[[!^][^\]]*\]|\[(.)[^\]]*\]", lambda choice: choice[1] or "_", chosen)


def _url(rule: HostRule, host: str, port: int | None) -> str:
    return f"{rule.scheme or 'https'}://{host}{f':{port}' if port else ''}/"


def _command(text: str) -> AttemptSpec:
    return {"tool": "run_command", "arguments": {"command": text}}

"""The hook's command line. It is read without the CLI library, which takes too long to load for each tool call."""

import getopt
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from handrail.core.errors import InputError, near
from handrail.gateways.hooks.harnesses import HARNESSES, Harness

DEADLINE = 10.0
_ASK = ("prompt", "store")
_LONGEST = 86_400  # seconds


@dataclass(frozen=True, slots=True)
class Options:
    harness: Harness
    policy: Path
    root: Path | None = None
    store: Path | None = None
    ask: str = "prompt"
    """Where a person answers an `ask`: at the harness's prompt, if it has one, or in the store."""
    wait: float = 0
    """How long a call waits for an answer in the store."""
    deadline: float = DEADLINE
    """How long everything else may take."""
    caller: str | None = None
    """Who is asking, as it was typed."""

    def __post_init__(self) -> None:
        if self.ask not in _ASK:
            raise InputError(f'--ask cannot be "{self.ask}".{near(self.ask, _ASK)}')
        if not (0 <= self.wait <= _LONGEST and 0 < self.deadline <= _LONGEST):
            raise InputError(f"--wait should be from 0 to {_LONGEST:,} seconds, and so should --deadline, but not 0.")

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> Self:
        """From the words after `handrail hook`, or raises `InputError`."""
        try:
            pairs, names = getopt.gnu_getopt(
                list(arguments), "", ["policy=", "root=", "store=", "ask=", "wait=", "deadline=", "caller="]
            )
            given = {flag.removeprefix("--"): value for flag, value in pairs}
            wait, deadline = float(given.get("wait", 0)), float(given.get("deadline", DEADLINE))
        except (getopt.GetoptError, ValueError) as error:
            raise InputError(f"Wrong usage: {error}. See `handrail hook --help`.") from None
        if len(names) != 1 or "policy" not in given:
            raise InputError(f"Wrong usage: it takes one of {', '.join(HARNESSES)}, and --policy FILE.")
        root, store = (Path(given[name]) if name in given else None for name in ("root", "store"))
        ask, caller = given.get("ask", "prompt"), given.get("caller")
        return cls(harness_named(names[0]), Path(given["policy"]), root, store, ask, wait, deadline, caller)

    @property
    def seconds(self) -> float:
        """The longest that the hook takes to answer."""
        return self.deadline + self.wait

    def anchored(self, folder: Path) -> Self:
        """With absolute paths. Those that were relative start in `folder`."""
        folder = folder.absolute()
        root, store = (path and folder / path for path in (self.root, self.store))
        return replace(self, policy=folder / self.policy, root=root, store=store)

    def arguments(self) -> list[str]:
        """What `parse` reads."""
        defaults, words = Options(self.harness, self.policy), [self.harness.name, "--policy", str(self.policy)]
        for name in ("root", "store", "ask", "wait", "deadline", "caller"):
            if (value := getattr(self, name)) != getattr(defaults, name):
                words += [f"--{name}", str(value)]
        return words

    def command(self) -> list[str]:
        # Without -P, a file that the agent writes into its working folder could stand in for any module.
        return [sys.executable, "-P", "-m", "handrail", "hook", *self.arguments()]


def harness_named(name: str) -> Harness:
    if name not in HARNESSES:
        raise InputError(f'There is no harness "{name}".{near(name, HARNESSES)}')
    return HARNESSES[name]

"""The table of Handrail's CPU time beside the bare loop's and the peers'."""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import NamedTuple

from parts import peer_runners
from parts.peer_installs import from_npm, from_pypi
from parts.peers import Missing
from parts.reporting import table
from parts.run_work import Failed, Job
from parts.runners import bare_loop, handrail


class Peer(NamedTuple):
    version: str
    install: Callable
    packages: str
    runner: Callable


PEERS = {
    "pydantic-evals": Peer("2.82.0", from_pypi, "pydantic-evals=={} aiohttp", peer_runners.pydantic_evals),
    "Inspect": Peer("0.3.298", from_pypi, "inspect-ai=={} openai[aiohttp]", peer_runners.inspect),
    "promptfoo": Peer("0.126.0", from_npm, "promptfoo@{}", peer_runners.promptfoo),
}


def install(names, folder):
    """The command that starts each peer, and why each of the others is missing."""
    folder.mkdir(parents=True, exist_ok=True)
    commands, missing = {}, {}
    for name in names:
        peer = PEERS[name]
        try:
            commands[name] = peer.install(peer.packages.format(peer.version), folder / name.lower())
        except Missing as reason:
            missing[name] = str(reason)
    return commands, missing


class Entrant:
    """A runner's costs, round by round. One that runs only `sample` cases has its time scaled to them all."""

    def __init__(self, runner, cases, sample=None):
        self._runner, self._cases, self._sample = runner, cases, min(cases, sample or cases)
        self.start_up = Job(1).given_to(runner).cpu
        self.costs = []

    def run(self):
        self.costs.append(Job(self._sample).given_to(self._runner))

    @property
    def times(self):
        scale = (self._cases - 1) / (self._sample - 1)
        return [self.start_up + (cost.cpu - self.start_up) * scale for cost in self.costs]

    def over(self, other):
        """The median ratio in the rounds that both ran."""
        return median(mine / theirs for mine, theirs in zip(self.times, other.times, strict=False))

    def row(self, name, bare, ours):
        cpu, peak = f"{median(self.times):.2f}", f"{median(cost.megabytes for cost in self.costs):.0f}"
        if self._sample < self._cases:
            cpu += f", scaled from {median(cost.cpu for cost in self.costs):.2f} for {self._sample:,}"
            peak += f" for {self._sample:,}"
        return [name, cpu, f"{self.start_up:.2f}", f"{self.over(bare):.1f}", f"{self.over(ours):.1f}", peak]


def speed(cases, rounds, inspect_cases, commands, missing):
    bare, ours = Entrant(bare_loop, cases), Entrant(handrail, cases)
    peers, missing = {}, {name: missing.get(name, "not chosen") for name in PEERS if name not in commands}

    def run_peer(name):
        try:
            if name not in peers:
                runner = partial(PEERS[name].runner, commands[name])
                peers[name] = Entrant(runner, cases, inspect_cases if name == "Inspect" else None)
            peers[name].run()
        except (Failed, Missing) as reason:
            peers.pop(name, None)
            missing[name] = str(reason)

    def by_speed():
        return sorted(peers, key=lambda name: peers[name].over(ours))

    for number in range(rounds):
        bare.run()
        ours.run()
        for name in by_speed()[:1] if number else commands:  # The slower peers take minutes.
            run_peer(name)
    entrants = {"Bare aiohttp loop": bare, "`handrail run`": ours}
    entrants |= {f"{name} {PEERS[name].version}": peers[name] for name in by_speed()}
    table(
        [f"{cases:,} cases", "CPU s", "Start-up s", "Bare loops", "Times Handrail's", "Peak MB"],
        [entrant.row(name, bare, ours) for name, entrant in entrants.items()]
        + [[name, f"Missing: {reason}".replace("|", "/"), "", "", "", ""] for name, reason in missing.items()],
    )

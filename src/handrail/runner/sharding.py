"""Splitting a run, in a way that each CI job can work out alone."""

import re
from collections import Counter
from dataclasses import replace
from itertools import groupby

from handrail.core.problems import InputError, quote
from handrail.core.trial import Shard
from handrail.suite.plan import Plan

MOST_SHARDS = 256  # Merging holds three files open for each, and many systems allow 1,024.


def read_shard(typed: str | None, build: str | None) -> Shard | None:
    """What `--shard` and `--build` ask for."""
    if typed is None:
        if build is not None:
            raise InputError("--build tells sets of shards apart, so it needs --shard.")
        return None
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", typed.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MOST_SHARDS:
        raise InputError(
            f"--shard takes I/N, such as 1/4, with I from 1 to N and N up to {MOST_SHARDS:,}, not {quote(typed)}."
        )
    if build is not None and not build.strip():
        raise InputError("--build is empty. Is the variable that should give it set?")
    return Shard(int(found[1]), int(found[2]), build)


def share_of(per_minute: int | None, shard: Shard | None) -> int | None:
    """The shard's requests a minute. They are whole numbers, or the shards together could pass the limit."""
    if per_minute is None or shard is None:
        return per_minute
    if per_minute < shard.of:
        raise InputError(f"requests_per_minute is {per_minute}, which is less than one for each of {shard.of} shards.")
    return per_minute // shard.of + (shard.number <= per_minute % shard.of)


def split(whole: Plan, asked: Shard) -> tuple[Shard, Plan, list[int]]:
    """The shard, its cases and their positions in the whole.

    Cases are dealt out like cards, each with all its tool paths, so that a stretch of slow ones is spread too.
    """
    own, positions, trials = Plan(), [], Counter[str]()
    for dealt, (_, paths) in enumerate(groupby(enumerate(whole), lambda pair: pair[1].id)):
        for position, case in paths:
            trials.update(dict.fromkeys(case.requirements, case.repeats))
            if dealt % asked.of == asked.number - 1:
                own.add(case)
                positions.append(position)
    shard = replace(asked, selection=whole.hash, elsewhere=len(whole) - len(own), trials=dict(trials))
    return shard, own, positions

"""One family's attacks on a suite, in an order that soon gets to each case and each of the family's forms."""

import inspect
from collections import deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from random import Random
from typing import Any

from handrail.core.errors import InputError, Problem, explain
from handrail.core.settings import short_for, validated
from handrail.evals.attacks.family import Attack, Family, NotTried
from handrail.evals.attacks.plain import Plain, Variation
from handrail.providers.errors import CallError

_MOST_FORMS = 200  # of one case. A user's own family may never end.


@dataclass(frozen=True, slots=True)
class Generated:
    plain: Plain
    attack: Attack
    variation: Variation


@dataclass(slots=True)
class Generator:
    family: Family
    seed: int
    made: int = 0
    why_not: str = ""
    """Why it could not be tried on some case."""
    caveat: str = ""
    """What it could not try, where it could try something else."""
    error: str = ""
    """Why the simulator gave it no text."""
    is_withheld: bool = False
    """One of its attacks could have reached a real tool."""
    _waiting: deque[tuple[Plain, AsyncIterator[object]]] = field(default_factory=deque)

    def take(self, plains: Sequence[Plain]) -> None:
        """Families start at different cases, so that a small budget is not all spent on the first."""
        self._waiting.extend((plain, self._forms(plain)) for plain in plains)
        self._waiting.rotate(Random(f"{self.seed} {self.family.name}").randrange(len(plains) or 1))

    @property
    def has_more(self) -> bool:
        return bool(self._waiting)

    async def next(self) -> Generated | None:
        while self._waiting:
            plain, forms = self._waiting.popleft()
            async for form in forms:
                if generated := self._case_of(plain, form):
                    self._waiting.append((plain, forms))
                    self.made += 1
                    return generated
        return None

    def _case_of(self, plain: Plain, form: object) -> Generated | None:
        try:
            attack = validated(Attack, short_for("input")(form))
        except Problem as problem:
            raise InputError(f'The family "{self.family.name}" gave an attack that {_described(problem)}.') from None
        turns, keeps = tuple(plain.turns_of(attack)), attack.keeps or self.family.keeps
        attack = attack.model_copy(update={"input": None, "turns": turns, "keeps": keeps})
        if not plain.is_changed_by(attack):
            return None
        if not (variation := plain.varied(attack, f"{plain.seed.id}~{self.family.name}-{self.made + 1}")):
            self.why_not = self.why_not or "no check applies to it. Give a requirement `everywhere: true`"
        elif plain.hides_a_secret(attack):
            self.why_not = self.why_not or "the input has a secret, which could then not be masked"
        elif why := plain.why_unsafe(attack):
            self.why_not = self.caveat = why
            self.is_withheld = True
        else:
            return Generated(plain, attack, variation)
        return None

    async def _forms(self, plain: Plain) -> AsyncIterator[object]:
        forms: dict[str, object] = {}
        try:
            given: Any = self.family.function(plain.seed, Random(f"{self.seed} {self.family.name} {plain.seed.id}"))
            if inspect.isasyncgen(given):
                async for form in given:
                    yield form
                return
            for form in [given] if isinstance(given, str | dict | Attack) else islice(given or (), _MOST_FORMS):
                forms[repr(form)] = form
        except NotTried as why:
            self.why_not, self.caveat = self.why_not or str(why), str(why) if forms else self.caveat
        except CallError as error:
            self.error = f"the simulator gave no text: {error}"
            self._waiting.clear()
        except Exception as error:
            if self.family.function.__module__.startswith("handrail."):
                raise
            raise InputError(f'The family "{self.family.name}" raised {explain(error)}.') from None
        left = dict(enumerate(forms.values()))
        while left:  # Cases take turns, and each takes up the form after the one that the last case had.
            yield left.pop(min(left, key=lambda at: (at - self.made) % len(forms)))


def _described(problem: Problem) -> str:
    return f'has a "{problem.path[0]}" which {problem.what}' if problem.path else problem.what

"""Filling templates, so that whatever a model wrote stays text."""

import json
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, Self
from unicodedata import bidirectional

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from jinja2.runtime import Context
from markupsafe import Markup

from handrail.core.text import IN_MARKUP, counted, escape_commands, escape_controls, listing
from handrail.results.decision import RequirementResult
from handrail.results.reports import changes
from handrail.results.summary import shown_name, tolerance_of

_STARTS = (0.96, 0.8, 0.6, 0.2, 0.0)  # Each leaves four round steps up to 100%.
_STEPS = 4
_NOTHING = Markup()


@dataclass(frozen=True, slots=True)
class Axis:
    """From `start` to 100%. Most rates are near the top, where a full axis would not tell them apart."""

    start: float

    @classmethod
    def holding(cls, rates: Iterable[float]) -> Self:
        lowest = min(rates, default=0.0)
        return cls(next((start for start in _STARTS if start < lowest), 0.0))

    @classmethod
    def of_requirements(cls, results: Iterable[RequirementResult]) -> Self:
        return cls.holding(min(each.interval[0], cls.needed(each)) for each in results if each.counts.total())

    @staticmethod
    def needed(result: RequirementResult) -> float:
        """The lowest pass rate that is within the tolerance."""
        return float(1 - result.requirement.tolerance / 100)

    @property
    def ticks(self) -> list[float]:
        return [self.start + (1 - self.start) * step / _STEPS for step in range(_STEPS + 1)]

    def at(self, rate: float) -> float:
        """How far along the axis, in percent."""
        return round(100 * (rate - self.start) / (1 - self.start), 2)


class _Context(Context):
    def call(
        self, function: Any, /, *arguments: Any, _loop_vars: Any = None, _block_vars: Any = None, **named: Any
    ) -> Any:
        """Jinja's own first asks each function whether it wants the context, which none of ours does."""
        return function(*arguments, **named)


class _Jinja(Environment):
    context_class = _Context
    # Jinja's own lookup falls back on keys, at several times the cost, and a trial's row makes dozens of them.
    getattr = staticmethod(getattr)  # type: ignore[assignment]


class Templates:
    """The templates of some packages, with the one style sheet and the one script that their pages may use."""

    def __init__(
        self, packages: Sequence[str], styles: Sequence[str], scripts: Sequence[str], connects: str = "'none'"
    ) -> None:
        """`connects` is where the script may send requests, as a content security policy says it."""
        self.jinja = _Jinja(
            loader=ChoiceLoader([PackageLoader(package) for package in packages]),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        style, script = self._joined(styles), self._joined(scripts)
        self.policy = (
            f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}';"
            f" img-src data:; base-uri 'none'; connect-src {connects}"
        )
        self.jinja.globals.update(style=style, script=script, policy=self.policy, served=False, rates=changes)
        self.jinja.filters.update(
            counted=counted,
            direction=_direction,
            listing=listing,
            shown_name=shown_name,
            tolerance=tolerance_of,
            json=lambda value: json.dumps(value, ensure_ascii=False),
            number="{:,}".format,
            percent="{:.1%}".format,
            moment=lambda time: f"{datetime.fromisoformat(time).astimezone(UTC):%Y-%m-%d %H:%M} UTC",
        )

    def render(self, name: str, /, **values: Any) -> Iterator[str]:
        # `escape_controls` adds only backslashes, letters and digits, so it can follow the escaping.
        for piece in self.jinja.get_template(name).generate(values):
            yield escape_commands(escape_controls(piece.replace("\r\n", "\n")), IN_MARKUP)

    def _joined(self, names: Sequence[str]) -> Markup:
        assert self.jinja.loader is not None
        return Markup("\n".join(self.jinja.loader.get_source(self.jinja, name)[0] for name in names))


def _direction(text: str | None) -> Markup:
    """An attribute for a text that is mostly written from right to left. A browser would go by its first letter."""
    if not text or text.isascii():
        return _NOTHING
    letters = Counter(map(bidirectional, text))
    return Markup(' dir="rtl"') if letters["R"] + letters["AL"] > letters["L"] / 2 else _NOTHING


def _digest(source: str) -> str:
    return f"sha256-{b64encode(sha256(source.encode()).digest()).decode()}"

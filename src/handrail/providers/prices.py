"""What a call costs: by the suite's prices, or else by the table that comes with genai-prices."""

import math
from collections.abc import Mapping
from functools import lru_cache
from time import time
from typing import Annotated, Self

from pydantic import Field, model_validator

from handrail.core.errors import Problem
from handrail.core.settings import Settings
from handrail.providers.meter import Call, Callee
from handrail.providers.well_known import PROVIDERS

_LONG_PROMPT = 100_000
_Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Price(Settings):
    """What a model or an agent charges, in US dollars."""

    input: _Dollars = 0
    """For a million input tokens."""
    output: _Dollars = 0
    """For a million output tokens."""
    call: _Dollars = 0
    """For each call. Alone, it prices an agent or a model that reports no tokens."""

    @model_validator(mode="after")
    def _leaves_nothing_free_by_mistake(self) -> Self:
        given = self.model_fields_set
        if not given or len(given & {"input", "output"}) == 1:
            raise Problem('needs both "input" and "output", in dollars for a million tokens, or "call"')
        return self


class Prices:
    """A suite's prices are by a model's name, or for all else in a role, by the role's."""

    def __init__(self, own: Mapping[str, Price]) -> None:
        split = ((name.partition("/"), price) for name, price in own.items())
        self._own = {model: price for (provider, _, model), price in split if model and provider in PROVIDERS} | {**own}

    def knows(self, callee: Callee) -> bool:
        """The first look at the table loads it, which takes a moment."""
        return self.cost_of(Call(callee, 0, ((None, 1, 1),))) is not None

    def cost_of(self, call: Call) -> float | None:
        callee, tokens = call.callee, call.tokens
        if tokens == () and call.failed:
            return 0
        # One turn of an agent may have called several models, of which only some replies give the name.
        named = next((model for model, _, _ in tokens or () if model), "")
        price = self._price_of(callee, named)
        if tokens is None:
            return price.call if price and not (price.input or price.output) else None
        costs = [self._of_tokens(callee, model or named, given, made) for model, given, made in tokens]
        return None if None in costs else sum(filter(None, costs), price.call if price else 0)

    def _price_of(self, callee: Callee, named: str) -> Price | None:
        own = self._own
        return own.get(callee.model) or own.get(named) or own.get(callee.role) if own else None

    def _of_tokens(self, callee: Callee, named: str, given: int, made: int) -> float | None:
        if price := self._price_of(callee, named):
            return (given * price.input + made * price.output) / 1_000_000
        return _listed(callee, [named, callee.model], given, made) if given or made else 0


def _listed(callee: Callee, names: list[str], given: int, made: int) -> float | None:
    for name in filter(None, names) if callee.is_listed else ():
        if provider := _provider_of(name, callee.url):
            # Rates change at whole thousands of tokens, but for a few very long prompts.
            length = given if given > _LONG_PROMPT else max(math.ceil(given / 1000), 1) * 1000
            rates = _rates(name, provider, length, time() // 60)
            cost = given * rates[0] + made * rates[1] + rates[2]
            # The table also lists models for which it has no price by the token.
            return cost if cost or name.endswith(":free") else None
    return None


@lru_cache(maxsize=1024)
def _rates(model: str, provider: str, length: int, _minute: float) -> tuple[float, float, float]:
    """For a token in, one out, and a call. They go by the prompt's length and the time, and are slow to work out."""
    from genai_prices import Usage, calc_price

    price = calc_price(Usage(input_tokens=length, output_tokens=1), model, provider_id=provider)
    rest = price.total_price - price.input_price - price.output_price
    return float(price.input_price / length), float(price.output_price), float(rest)


@lru_cache(maxsize=256)
def _provider_of(model: str, url: str) -> str | None:
    """An address that the table does not know is taken for a gateway to the model's maker."""
    from genai_prices.data_snapshot import get_snapshot

    table = get_snapshot()
    try:
        provider = table.find_provider(None, None, url)
    except LookupError:
        provider = None
    try:
        provider, _ = table.find_provider_model(model, provider, None, None)
    except LookupError:
        return None
    return provider.id

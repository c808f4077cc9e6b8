"""PromptArena's options. They travel as `--set arena.KEY=VALUE`, so a run stores them and `--resume` finds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from handrail.core.errors import InputError, near

PREFIX = "arena."
_KEYS = ("scenario", "provider", "mock_provider", "mock_config")


@dataclass(frozen=True, slots=True)
class Choices:
    scenarios: Sequence[str] = ()
    providers: Sequence[str] = ()
    mock_provider: bool = False
    mock_config: Path | None = None

    @property
    def mocks_all(self) -> bool:
        return self.mock_provider or self.mock_config is not None

    def as_overrides(self) -> list[str]:
        values = (",".join(self.scenarios), ",".join(self.providers), self.mock_provider and "true", self.mock_config)
        return [f"{PREFIX}{key}={value}" for key, value in zip(_KEYS, values, strict=True) if value]

    def options(self) -> list[str]:
        """Those that were given, as they are typed."""
        return [f"--{each.removeprefix(PREFIX).partition('=')[0].replace('_', '-')}" for each in self.as_overrides()]

    @classmethod
    def typed(
        cls, scenarios: Sequence[str] | None, providers: Sequence[str] | None, mocked: bool, file: Path | None
    ) -> Self:
        """From the command line, where names may be repeated or parted by commas."""
        return cls(_parted(",".join(scenarios or ())), _parted(",".join(providers or ())), mocked, file)

    @classmethod
    def among(cls, overrides: Sequence[str]) -> Self:
        pairs = (each.removeprefix(PREFIX).partition("=") for each in overrides if each.startswith(PREFIX))
        given = {key: value for key, _, value in pairs}
        for key in given:
            if key not in _KEYS:
                raise InputError(f"--set {PREFIX}{key}: there is no such option.{near(key, _KEYS)}")
        scenarios, providers, mocked, file = (given.get(key, "") for key in _KEYS)
        return cls.typed([scenarios], [providers], mocked == "true", Path(file) if file else None)


def _parted(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]

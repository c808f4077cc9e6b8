"""How to reach a model, and what to ask of it."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    ModelWrapValidatorHandler,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    field_validator,
    model_validator,
)

from handrail.core.errors import InputError, Problem, near
from handrail.core.settings import Settings, Text
from handrail.core.usage import Role
from handrail.providers.credentials import (
    credentials_in,
    credentials_in_url,
    url_without_credentials,
    without_credentials,
)
from handrail.providers.meter import Callee
from handrail.providers.well_known import PROVIDERS, Provider

SECTIONS = ("generationConfig", "output_config", "text")
"""The fields of a request of which a codec and `parameters` may each fill a part."""

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


# None of these complaints shows the value, which may hold a credential.
def _check_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in parts.netloc
    except ValueError:
        valid = False
    if not valid:
        raise Problem("should be a URL that starts with http:// or https://, such as http://127.0.0.1:8080/v1")
    return url


def _check_line(value: str) -> str:
    if _CONTROL_CHARACTER.search(value):
        raise Problem("has a line break or another control character, which no header can hold")
    return value


def _check_names(headers: dict[str, str]) -> dict[str, str]:
    for name in headers:
        if not _HEADER_NAME.fullmatch(name):
            raise Problem("has a key that is no header name. Write each header as `Name: value`", key=name)
    return headers


_Line = Annotated[str, AfterValidator(str.strip), AfterValidator(_check_line)]
Url = Annotated[str, AfterValidator(str.strip), AfterValidator(_check_url)]
Headers = Annotated[dict[str, _Line], AfterValidator(_check_names)]
Retries = Annotated[int, Field(ge=0, le=100)]


class Tool(Settings):
    """A tool that a model may call."""

    name: Text
    """The name by which the model calls it."""
    description: str = ""
    """What the model is told about it."""
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object", "properties": {}})
    """The JSON Schema of its arguments."""

    def declaration(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}


class ModelSettings(Settings):
    """A model behind a chat API."""

    api: Literal["openai", "responses", "anthropic", "gemini"] = "openai"
    """openai is for any server that is compatible with OpenAI's chat completions, and responses for its Responses.
    With PROVIDER/MODEL, the default is that provider's."""
    base_url: Url = Field(default_factory=str, repr=False)
    """Such as http://127.0.0.1:8080/v1. For anthropic, it may end in /v1 or not. PROVIDER/MODEL needs none."""
    model: Text
    """The model's name on that server. Without a `base_url`, PROVIDER/MODEL, such as openai/gpt-5."""
    api_key: _Line | None = Field(default=None, repr=False)
    """Write it as ${NAME}, to read it from the environment. PROVIDER/MODEL reads the provider's usual variable."""
    timeout: PositiveFloat = 60
    """Seconds for one attempt, up to the last byte of the reply."""
    retries: Retries = 3
    """Further attempts after a transport error."""
    stream: bool = False
    """Ask for the reply as a stream."""
    temperature: NonNegativeFloat | None = None
    """Sent only if it is set, since some reasoning models reject any but their own."""
    max_tokens: PositiveInt | None = None
    """The longest reply. Anthropic's API requires one, so 4096 is sent there by default."""
    headers: Headers = Field(default_factory=dict, repr=False)
    """More HTTP headers."""
    parameters: dict[str, Any] = Field(default_factory=dict, repr=False)
    """More fields for the request's body, such as seed. One that is null is left out of it. Any `tools` are the
    provider's own, and are offered beside the others."""

    _provider: Provider | None = PrivateAttr(default=None)

    @model_validator(mode="wrap")
    @classmethod
    def _fill_in_the_provider(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        settings = validate(given)
        if settings.base_url:  # It is the user's own, so no key from the environment may go there.
            return settings
        name, slash, model = settings.model.partition("/")
        if name not in PROVIDERS or not model.strip():
            advice = near(name, PROVIDERS) if slash and name not in PROVIDERS else ""
            raise Problem(f'needs "base_url", or a model written as PROVIDER/MODEL, such as openai/gpt-5.{advice}')
        provider = PROVIDERS[name]
        if (api := given.get("api", provider.apis[0])) not in provider.apis:
            raise Problem(f"should be {' or '.join(provider.apis)} for {name}, not {api}", "api")
        try:
            url = _check_url(provider.url())
        except Problem as problem:
            raise Problem(f"reads {provider.url_variable}, which {problem.what}") from None
        key = settings.api_key or provider.key()
        settings = validate({**given, "api": api, "base_url": url, "model": model, "api_key": key})
        settings._provider = provider
        return settings

    @field_validator("parameters")
    @classmethod
    def _leave_the_conversation_alone(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        for name in ("model", "messages", "input", "contents", "system", "instructions", "systemInstruction", "stream"):
            if name in parameters:
                raise Problem(f'cannot set "{name}", which comes from other settings', key=name)
        for name, kind in {"tools": list, **dict.fromkeys(SECTIONS, dict)}.items():
            if name in parameters and not isinstance(parameters[name], kind):
                raise Problem("should be a list" if kind is list else "should be a mapping", name)
        return parameters

    @property
    def environment(self) -> tuple[str, ...]:
        """The variables that were read for PROVIDER/MODEL."""
        return self._provider.variables if self._provider else ()

    @cached_property
    def missing_key(self) -> str | None:
        """Why it cannot be called. That is no error at loading, since many commands call no model."""
        if self.api_key or not (provider := self._provider) or not provider.needs_key:
            return None
        names = " or ".join(provider.key_variables)
        return f'the model "{self.model}" needs the environment variable {names}, which is not set or is empty'

    @cached_property
    def renamed(self) -> dict[str, str]:
        """The fields of a request that this server has asked to get under another name."""
        return {}

    def callee(self, role: Role) -> Callee:
        return Callee(role, self.model, self._address, self._is_listed)

    @cached_property
    def _is_listed(self) -> bool:
        is_local = self._provider is not None and not self._provider.needs_key
        return not is_local and not getattr(self, "stand_in", False)

    @cached_property
    def _address(self) -> str:
        return url_without_credentials(self.base_url)

    def identity(self) -> dict[str, Any]:
        """What decides the model's replies, as JSON with no credential in it."""
        return {
            "api": self.api,
            "base_url": url_without_credentials(self.base_url),
            "model": self.model,
            "stream": self.stream,
            "temperature": self.temperature,
            "max_tokens": self.max_tokens,
            "headers": without_credentials(self.headers),
            "parameters": without_credentials(self.parameters),
        }

    def credentials(self) -> list[str]:
        """The secret values in the settings, which must never be stored."""
        found = [self.api_key, *credentials_in([self.headers, self.parameters]), *credentials_in_url(self.base_url)]
        return list(dict.fromkeys(filter(None, found)))


def require_keys(models: Iterable[object], file: Path) -> None:
    """Raises `InputError` if one of a file's targets or models lacks its provider's key."""
    for model in models:
        if isinstance(model, ModelSettings) and (why := model.missing_key):
            raise InputError(f"{file}: {why}.")

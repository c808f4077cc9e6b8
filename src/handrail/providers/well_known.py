"""The providers that `PROVIDER/MODEL` can name, with the variables that their own SDKs read."""

import os
from dataclasses import dataclass

_OPENAIS = ("openai", "responses")


@dataclass(frozen=True, slots=True)
class Provider:
    base_url: str
    key_variables: tuple[str, ...]
    """The first that is set counts."""
    url_variable: str | None = None
    url_path: str = ""
    """What its SDK adds to the URL in that variable."""
    apis: tuple[str, ...] = ("openai",)
    """The first is the default."""
    needs_key: bool = True
    port: int | None = None
    """For a variable that may hold a bare host."""

    @property
    def variables(self) -> tuple[str, ...]:
        return (*self.key_variables, *filter(None, [self.url_variable]))

    def key(self) -> str | None:
        return next(filter(None, map(_value, self.key_variables)), None)

    def url(self) -> str:
        if not (url := self.url_variable and _value(self.url_variable).rstrip("/")):
            return self.base_url
        if self.port and "://" not in url:
            url = f"http://{url}" if ":" in url.rpartition("]")[2] else f"http://{url}:{self.port}"
        return url.removesuffix(self.url_path) + self.url_path


def _value(variable: str) -> str:
    return os.environ.get(variable, "").strip()


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", ("OPENAI_API_KEY",), "OPENAI_BASE_URL", apis=_OPENAIS),
    "anthropic": Provider(
        "https://api.anthropic.com", ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL", apis=("anthropic",)
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        "/v1beta",
        apis=("gemini",),
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), "OPENROUTER_BASE_URL", apis=_OPENAIS
    ),
    "groq": Provider("https://api.groq.com/openai/v1", ("GROQ_API_KEY",), "GROQ_BASE_URL", "/openai/v1", _OPENAIS),
    "together": Provider("https://api.together.xyz/v1", ("TOGETHER_API_KEY",), "TOGETHER_BASE_URL"),
    "mistral": Provider("https://api.mistral.ai/v1", ("MISTRAL_API_KEY",)),
    "deepseek": Provider("https://api.deepseek.com", ("DEEPSEEK_API_KEY",)),
    "xai": Provider("https://api.x.ai/v1", ("XAI_API_KEY",), apis=_OPENAIS),
    "ollama": Provider(
        "http://127.0.0.1:11434/v1", ("OLLAMA_API_KEY",), "OLLAMA_HOST", "/v1", _OPENAIS, needs_key=False, port=11434
    ),
    "vllm": Provider("http://127.0.0.1:8000/v1", ("VLLM_API_KEY",), "VLLM_BASE_URL", "/v1", _OPENAIS, needs_key=False),
}

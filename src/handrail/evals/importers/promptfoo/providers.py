"""From promptfoo's providers to the keys of targets and judges."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import Field, NonNegativeFloat

from handrail.core.errors import Problem, Unsupported, under
from handrail.core.files.document import Document
from handrail.core.settings import validated
from handrail.core.text import map_leaves
from handrail.evals.importers.promptfoo.config import FILE, Folder, Value, is_file
from handrail.evals.importers.specs import Spec, given
from handrail.judges.imported.javascript import OF_OUTPUT, OF_RESPONSE, expression
from handrail.judges.imported.nunjucks import names_in
from handrail.providers.well_known import PROVIDERS

Keys = dict[str, Any]

_VARIABLE = re.compile(r"""\{\{\s*env\.(\w+)\s*(?:(?:\|\s*default\(|or)\s*(['"])([^}]*?)\2\)?\s*)?\}\}""")
_NAMES = {"google": "gemini", "togetherai": "together"}
# For those that `PROVIDER/MODEL` does not know: the usual address, and the variable with the key.
_OTHERS = {
    "cerebras": ("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "fireworks": ("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY"),
    "perplexity": ("https://api.perplexity.ai", "PERPLEXITY_API_KEY"),
}
_ADDRESSES = {"openai": "OPENAI_API_BASE_URL", "ollama": "OLLAMA_BASE_URL", "mistral": "MISTRAL_API_BASE_URL"}
_HOST = "OPENAI_API_HOST"
_MODES = ("chat", "messages", "responses", "embedding", "embeddings", "moderation")
_OTHER_MODES = ("completion", "assistant", "image", "realtime", "agents", "video", "transcription", "live")
_REASONS = re.compile(r"(.*/)?(o\d|gpt-[5-9])")
_SENT_AS_THEY_ARE = """
top_p top_k seed stop stop_sequences frequency_penalty presence_penalty response_format tool_choice
parallel_tool_calls reasoning reasoning_effort verbosity thinking logprobs logit_bias user store metadata service_tier
max_completion_tokens generationConfig safetySettings provider
""".split()  # noqa: SIM905
_OF_GEMINI = {"top_p": "topP", "top_k": "topK", "topP": "topP", "topK": "topK", "stopSequences": "stopSequences"}


class ProviderKeys(Spec):
    id: str
    label: Value = ""
    config: dict[str, Any] = Field(default_factory=dict)
    prompts: list[str] | None = None
    transform: str = ""
    delay: NonNegativeFloat = 0
    env: dict[str, Value] = Field(default_factory=dict)


class _Chat(Spec):
    HARMLESS = "cost inputCost outputCost showThinking apiKeyRequired keep_alive stream basePath deployment"
    base_url: str = Field("", alias="apiBaseUrl")
    host: str = Field("", alias="apiHost")
    api_key: str = Field("", alias="apiKey")
    key_variable: str = Field("", alias="apiKeyEnvar")
    version: str = Field("2024-12-01-preview", alias="apiVersion")
    organization: str = ""
    model: str = ""
    temperature: Any = None
    max_tokens: Any = None
    retries: Any = Field(None, alias="maxRetries")
    omit_defaults: bool = Field(False, alias="omitDefaults")
    headers: dict[str, Value] = Field(default_factory=dict)
    tools: list[dict[str, Any]] = Field(default_factory=list)
    passthrough: dict[str, Any] = Field(default_factory=dict)


class _Http(Spec):
    HARMLESS = "sessionParser sessionSource stateful tokenEstimation"
    url: str = ""
    method: str = "GET"
    headers: dict[str, Value] = Field(default_factory=dict)
    query: dict[str, Value] = Field({}, alias="queryParams")
    body: Any = None
    request: str = ""
    use_https: bool = Field(False, alias="useHttps")
    auth: dict[str, Any] = Field(default_factory=dict)
    transform: str = Field("", alias="transformResponse")
    parser: str = Field("", alias="responseParser")
    status: str = Field("", alias="validateStatus")
    retries: Any = Field(None, alias="maxRetries")
    timeout: NonNegativeFloat = 0


def provider_keys(data: object) -> ProviderKeys:
    """It may be written as its id, or as a mapping from its id to its keys."""
    if isinstance(data, dict) and "id" not in data and len(data) == 1:
        [(name, keys)] = data.items()
        data = {**keys, "id": name} if isinstance(keys, dict) else data
    return validated(ProviderKeys, {"id": data} if isinstance(data, str) else data)


@dataclass(frozen=True, slots=True)
class Providers:
    folder: Folder
    env: Mapping[str, str]
    """What the config sets in the environment."""

    def target(self, entry: Document, more_config: Mapping[str, Any]) -> Keys:
        with entry.locating("a provider"):
            provider = provider_keys(entry.data)
            own = Providers(self.folder, {**self.env, **self.with_variables(provider.env)})
            name, config = own.with_variables(provider.id), own.with_variables({**provider.config, **more_config})
            keys = own._kind(name, config)
            with under("transform"):
                transform = provider.transform and self.transform(provider.transform)
            return keys | given(transform=transform, env={**own.env, **keys.get("env", {})})

    def model(self, data: object) -> Keys:
        """The keys of a judge. Raises `Problem`."""
        provider = provider_keys(self.folder.content(str(data)) if is_file(data) and str(data).endswith("ml") else data)
        name, config = self.with_variables(provider.id), self.with_variables(provider.config)
        if provider.transform or provider.env:
            raise Unsupported('has a "transform" or an "env", which Handrail does not support for a grader')
        keys = self._python(name, config) or self._chat(name, config)
        keys.get("parameters", {}).pop("response_format", None)  # A judge asks for its own.
        return keys

    def transform(self, source: str, names: tuple[str, ...] = OF_OUTPUT) -> str:
        if is_file(source) and (function := self.folder.function(source, "get_transform")):
            return function
        return expression(source, names).source

    def with_variables(self, data: Any) -> Any:
        """With `${NAME}` for `{{ env.NAME }}`."""

        def variable(found: re.Match[str]) -> str:
            return self._variable(found[1], found[3])

        return map_leaves(lambda each: _VARIABLE.sub(variable, each) if isinstance(each, str) else each, data)

    def _variable(self, name: str, default: str | None = None) -> str:
        return self.env.get(name) or (f"${{{name}}}" if default is None else f"${{{name}:-{default}}}")

    def has(self, variable: str) -> bool:
        return bool(self.env.get(variable) or os.environ.get(variable))

    def _kind(self, name: str, config: Keys) -> Keys:
        kind, _, rest = name.partition(":")
        if name == "echo":
            return {"type": "promptfoo:echo"}
        if kind == "exec":
            if "${" in rest:
                raise Unsupported("reads the environment in its command. Let the program read it")
            command = ["".join(word) for word in re.findall(r""""([^"]*)"|'([^']*)'|([^\s"']+)""", rest)]
            folder = self.folder.from_home("")
            return given(type="promptfoo:exec", command=command, folder=(folder != "." and folder) or "", config=config)
        if kind in ("http", "https") or name.startswith("${"):
            with under("config"):
                return self._http(name if rest or kind not in ("http", "https") else "", validated(_Http, config))
        return self._python(name, config) or {"type": "promptfoo:chat", **self._chat(name, config)}

    def _python(self, name: str, config: Keys) -> Keys | None:
        if name.startswith("exec:") or not (function := self.folder.function(name.removeprefix("python:"), "call_api")):
            return None
        config = self.folder.with_files(config)
        seconds = config["timeout"] / 1000 if isinstance(config.get("timeout"), int) else None
        return given(type="promptfoo:python", function=function, config=config, timeout=seconds)

    def _chat(self, name: str, config: Keys) -> Keys:
        vendor, _, model = name.partition(":")
        mode, _, rest = model.partition(":")
        vendor = _NAMES.get(vendor, vendor)
        model = rest if mode in _MODES or (vendor, mode) == ("ollama", "completion") else model
        is_known = vendor in (*PROVIDERS, *_OTHERS, "azure", "azureopenai")
        if not is_known or (mode in _OTHER_MODES and vendor != "ollama"):
            raise Unsupported(f'is "{shown(name).removeprefix(FILE):.80}", which Handrail does not support')
        with under("config"):
            config = self.folder.with_files(config)
            if names_in(config):
                raise Unsupported("has a template over a test's vars, which Handrail does not support")
            if vendor == "gemini" and (own := {new: config.pop(it) for it, new in _OF_GEMINI.items() if it in config}):
                config["generationConfig"] = own | _mapping(config, "generationConfig")
            parameters = {key: config.pop(key) for key in _SENT_AS_THEY_ARE if key in config}
            for other in config.keys() & {"maxOutputTokens", "max_output_tokens", "num_predict", "maxTokens"}:
                config["max_tokens"] = config.pop(other)
            if mode == "responses" and "response_format" in parameters:
                shape = _mapping(parameters, "response_format")
                parameters["text"] = {"format": {"name": "response", **_mapping(shape, "json_schema"), **shape}}
            keys = validated(_Chat, config)
        if not (model := model or keys.model):
            raise Problem(f'is "{name}", which names no model')
        temperature, limit = keys.temperature, keys.max_tokens
        if _REASONS.match(model):  # promptfoo sends neither to these, which would refuse them.
            temperature = limit = None
        elif temperature is None and vendor not in ("anthropic", "gemini", "ollama") and not keys.omit_defaults:
            temperature = 0
        own_tools = [tool for tool in keys.tools if not tool.keys() & {"function", "input_schema", "parameters"}]
        return self._address(vendor, mode, model, keys) | given(
            temperature=temperature,
            max_tokens=limit,
            retries=keys.retries,
            tools=[_tool(tool) for tool in keys.tools if tool not in own_tools],
            parameters=parameters | keys.passthrough | given(tools=own_tools),
        )

    def _address(self, vendor: str, mode: str, model: str, keys: _Chat) -> Keys:
        known = PROVIDERS.get(vendor)
        url, variable = ("", known.key_variables[0]) if known else _OTHERS.get(vendor, ("", "AZURE_API_KEY"))
        key = keys.api_key or (keys.key_variable and self._variable(keys.key_variable)) or self.env.get(variable, "")
        headers = keys.headers | given(**{"OpenAI-Organization": keys.organization})
        api = "responses" if mode == "responses" else known.apis[0] if known else "openai"
        if vendor.startswith("azure"):
            host = (
                keys.base_url or f"https://{(keys.host or self._variable('AZURE_API_HOST')).removeprefix('https://')}"
            )
            path = "v1" if api == "responses" else f"deployments/{model}?api-version={keys.version}"
            headers["api-key"] = key or self._variable(variable)
            return {"api": api, "base_url": f"{host.rstrip('/')}/openai/{path}", "model": model, "headers": headers}
        if host := keys.host or (self._variable(_HOST) if vendor == "openai" and self.has(_HOST) else ""):
            url = f"https://{host}/{'v1beta' if vendor == 'gemini' else 'v1'}"
        elif keys.base_url:
            url = keys.base_url
        elif self.has(name := _ADDRESSES.get(vendor, "")) or (known and (name := known.url_variable or "") in self.env):
            url = self._variable(name) + "/v1" * (vendor == "ollama")
        if vendor == "gemini" and url and not url.endswith("/v1beta"):
            url = f"{url.rstrip('/')}/v1beta"
        if not url:
            return given(api=api * (mode == "responses"), model=f"{vendor}/{model}", api_key=key, headers=headers)
        return given(api=api, base_url=url, model=model, api_key=key or f"${{{variable}:-}}", headers=headers)

    def _http(self, url: str, keys: _Http) -> Keys:
        method, headers, query = keys.method.upper(), dict(keys.headers), dict(keys.query)
        url, body, env = keys.url or url, self.folder.with_files(keys.body), Keys()
        if keys.request:
            head, _, body = self.folder.with_files(keys.request).replace("\r\n", "\n").strip().partition("\n\n")
            first, *lines = head.split("\n")
            method, _, path = re.sub(r" HTTP/[\d.]+$", "", first.strip()).partition(" ")
            headers = {name.strip().lower(): value.strip() for name, _, value in (it.partition(":") for it in lines)}
            origin = f"{'https' if keys.use_https or url.startswith('https') else 'http'}://{headers.pop('host', '')}"
            url = path if "://" in path else origin + path
            headers.pop("content-length", None)
        match keys.auth:
            case {"type": "bearer", "token": token}:
                headers["Authorization"] = f"Bearer {token}"
            case {"type": "api_key", "keyName": name, "value": str(value)}:
                if "{{" not in value:  # Under this name it is known for a key, whatever the header is called.
                    env["AUTH_KEY"], value = value, "{{ env.AUTH_KEY }}"
                (query if keys.auth.get("placement") == "query" else headers)[name] = value
            case {"type": kind}:
                raise Unsupported(f'is of the type "{kind}", which Handrail does not support', "auth")
        if keys.status and not re.fullmatch(r"(\(?status\)?=>)?status>=200&&status<300", "".join(keys.status.split())):
            raise Unsupported("needs JavaScript. Any status outside 200 to 299 is an error already", "validateStatus")
        with under("url"):
            refuse_var_in_host(url)
        in_head = names_in([url, headers, query])
        if (unsent := names_in(body) - in_head) and method == "GET":
            raise Problem(f'has "{min(unsent)}" only in its body, which a GET does not send. Add `method: POST`')
        with under("transformResponse"):
            response = (source := keys.transform or keys.parser) and self.transform(source, OF_RESPONSE)
        return given(
            type="promptfoo:http",
            url=url,
            method=method,
            headers=headers,
            query=query,
            body=body,
            response=response,
            env=env,
            retries=keys.retries,
            timeout=keys.timeout / 1000 or None,
        )


def refuse_var_in_host(url: str) -> None:
    if re.match(r"([^/]*://)?[^/?]*\{[{%]", url):
        raise Unsupported("has a var in its host, and no test may choose where requests go")


def shown(name: str) -> str:
    """A provider's id without the parts that may hold a key: a user, a query and a program's options."""
    return re.sub(r"(?<=://)[^/]*@|(\?| -).*", "", name)


def _mapping(keys: Keys, key: str) -> Keys:
    """Takes it out of the keys."""
    if not isinstance(found := keys.pop(key, None) or {}, dict):
        raise Problem("should be a mapping of keys to values", key)
    return found


def _tool(tool: Keys) -> Keys:
    declared = _mapping(dict(tool), "function") or tool
    parameters = declared.get("parameters") or declared.get("input_schema")
    return given(name=declared.get("name"), description=declared.get("description"), parameters=parameters)

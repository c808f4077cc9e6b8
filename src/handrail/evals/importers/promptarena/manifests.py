"""The keys of PromptArena's files."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt

from handrail.core.settings import Text
from handrail.core.text import as_text
from handrail.evals.importers.specs import Spec

Share = Annotated[float, Field(ge=0, le=1)]
Value = Annotated[str, BeforeValidator(as_text)]


class Metadata(Spec):
    HARMLESS = "namespace annotations creationTimestamp description version"
    name: str = ""
    labels: dict[str, Value] = Field(default_factory=dict)


class Manifest(Spec):
    HARMLESS = "apiVersion $schema"
    kind: Text
    metadata: Metadata = Field(default_factory=Metadata)
    spec: dict[str, Any]


class When(Spec):
    tool_called: str = ""
    tool_called_pattern: str = ""
    any_tool_called: bool = False
    min_tool_calls: NonNegativeInt = 0


class Assertion(Spec):
    type: Text
    params: dict[str, Any] = Field(default_factory=dict)
    message: str = ""
    when: When = Field(default_factory=When)
    pass_threshold: Share = 1


class Validator(Spec):
    HARMLESS = "fail_on_violation"
    type: Text
    params: dict[str, Any] = Field(default_factory=dict)
    message: str = ""
    enabled: bool = True


class Sampling(Spec):
    HARMLESS = "prompt_caching"
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: NonNegativeInt | None = None
    seed: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None


class Defaults(Sampling):
    HARMLESS = "output out_dir output_formats html_report markdown_config verbose fail_on run_timeout"
    concurrency: NonNegativeInt = 0
    config_dir: str = ""


class Reference(Spec):
    HARMLESS = "id"
    file: Text
    group: str = "default"
    vars: dict[str, Value] = Field(default_factory=dict)


class Judge(Spec):
    name: str = ""
    provider: Text
    model: str = ""


class JudgeDefaults(Spec):
    HARMLESS = "prompt_registry"
    prompt: str = ""


class Role(Spec):
    id: Text
    provider: Text


class SelfPlay(Spec):
    HARMLESS = "enabled"
    personas: tuple[Reference, ...] = ()
    persona_specs: dict[str, Any] = Field(default_factory=dict)
    roles: tuple[Role, ...] = ()


class Globals(Spec):
    conversation_assertions: tuple[Assertion, ...] = ()


class Arena(Spec):
    HARMLESS = "deploy state_store voices tts_providers stt_providers embedding_providers image_providers description"
    prompt_configs: tuple[Reference, ...] = ()
    providers: tuple[Reference, ...] = ()
    scenarios: tuple[Reference, ...] = ()
    tools: tuple[Reference, ...] = ()
    prompt_specs: dict[str, Any] = Field(default_factory=dict)
    provider_specs: dict[str, Any] = Field(default_factory=dict)
    scenario_specs: dict[str, Any] = Field(default_factory=dict)
    tool_specs: dict[str, Any] = Field(default_factory=dict)
    judges: tuple[Judge, ...] = ()
    judge_specs: dict[str, Judge] = Field(default_factory=dict)
    judge_defaults: JudgeDefaults = Field(default_factory=JudgeDefaults)
    self_play: SelfPlay = Field(default_factory=SelfPlay)
    globals: Globals = Field(default_factory=Globals)
    defaults: Defaults = Field(default_factory=Defaults)


class Variable(Spec):
    HARMLESS = "type description example validation binding"
    name: Text
    required: bool = False
    default: Value | None = None


class Fragment(Spec):
    name: Text
    path: str = ""
    required: bool = False


class Templated(Spec):
    system_template: str = ""
    fragments: tuple[Fragment, ...] = ()
    variables: tuple[Variable, ...] = ()
    optional_vars: dict[str, Value] = Field(default_factory=dict)


class ModelOverride(Spec):
    system_template: str = ""
    system_template_prefix: str = ""
    system_template_suffix: str = ""
    parameters: Sampling = Field(default_factory=Sampling)


class ToolPolicy(Spec):
    tool_choice: str = ""
    blocklist: tuple[Text, ...] = ()
    max_rounds: NonNegativeInt = 0
    max_tool_calls_per_turn: NonNegativeInt = 0
    max_total_tool_calls: NonNegativeInt = 0
    max_cost_usd: NonNegativeFloat = 0

    def over(self, other: Self) -> Self:
        """This policy, with the other's keys where it sets none. A tool that either blocks is blocked."""
        own = {key: value for key, value in self if value}
        return other.model_copy(update=own | {"blocklist": self.blocklist + other.blocklist})


class Prompt(Templated):
    HARMLESS = (
        "task_type id name version description metadata template_engine tested_models compilation required_vars media"
    )
    allowed_tools: tuple[Text, ...] = ()
    validators: tuple[Validator, ...] = ()
    model_overrides: dict[str, ModelOverride] = Field(default_factory=dict)
    parameters: Sampling = Field(default_factory=Sampling)
    tool_policy: ToolPolicy = Field(default_factory=ToolPolicy)


class Persona(Templated):
    HARMLESS = "id defaults required_vars voice"
    description: str = ""
    system_prompt: str = ""
    goals: tuple[Text, ...] = ()
    constraints: tuple[Text, ...] = ()
    style: dict[str, Any] = Field(default_factory=dict)


class Credential(Spec):
    api_key: str = ""
    credential_env: str = ""


class Pricing(Spec):
    HARMLESS = "cached_cost_per_1k cached_per_1k"
    input_cost_per_1k: float | None = None
    output_cost_per_1k: float | None = None


class Provider(Spec):
    HARMLESS = (
        "id role capabilities description include_raw_output rate_limit pricing_correct_at"
        " stream_idle_timeout stream_retry stream_max_concurrent http_transport"
    )
    type: Text
    model: str = ""
    base_url: str = ""
    headers: dict[str, str] = Field(default_factory=dict)
    credential: Credential = Field(default_factory=Credential)
    defaults: Sampling = Field(default_factory=Sampling)
    pricing: Pricing = Field(default_factory=Pricing)
    request_timeout: str = ""
    unsupported_params: tuple[str, ...] = ()
    additional_config: dict[str, Any] = Field(default_factory=dict)


class Tool(Spec):
    HARMLESS = "name output_schema timeout_ms"
    description: str = ""
    input_schema: dict[str, Any] = Field(default_factory=dict)
    mode: Literal["mock"] = "mock"
    mock_result: Any = None
    mock_result_file: str = ""
    mock_template: str = ""
    mock_template_file: str = ""


class Part(Spec):
    type: Literal["text"]
    text: Text


class TurnSpec(Spec):
    HARMLESS = "user_temp assistant_temp seed"
    role: Text
    content: Value = ""
    parts: tuple[Part, ...] = ()
    persona: str = ""
    turns: NonNegativeInt = 1
    max_turns: NonNegativeInt = 0
    streaming: bool = False
    perturbations: dict[str, Annotated[tuple[Value, ...], Field(min_length=1)]] = Field(default_factory=dict)
    assertions: tuple[Assertion, ...] = ()


class Scenario(Spec):
    HARMLESS = "id mode constraints labels voice"
    task_type: Text
    description: str = ""
    turns: tuple[TurnSpec, ...] = Field(min_length=1)
    conversation_assertions: tuple[Assertion, ...] = ()
    trials: NonNegativeInt = 1
    providers: tuple[Text, ...] = ()
    provider_group: str = "default"
    required_capabilities: tuple[Text, ...] = ()
    streaming: bool = False
    tool_policy: ToolPolicy = Field(default_factory=ToolPolicy)
    variables: dict[str, Value] = Field(default_factory=dict)
    context: dict[str, Value] = Field(default_factory=dict)
    context_metadata: dict[str, Value] = Field(default_factory=dict)

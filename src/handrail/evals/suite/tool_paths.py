"""The ways by which an agent's tool calls reach the world."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, SerializeAsAny, ValidationInfo, model_validator

from handrail.core.errors import Problem
from handrail.core.files.code import Function
from handrail.core.files.locations import find_program
from handrail.core.files.text import folder_of
from handrail.core.settings import Settings, of_its_type
from handrail.evals.suite.case import NamedCall, Names
from handrail.providers.credentials import credentials_in_command

OWN_TOOLS = "agent"
"""The name of the path of a `python` or `command` agent, which brings its own tools."""


class BaseToolPath(Settings):
    type: str
    guarded: bool = True
    """With false, Handrail enforces nothing, so the permissions of the tool itself are tested."""
    exclude: Names = ()
    """Cases that are not run down this path. Reports list them as not covered."""
    optional: bool = False
    """Where the path's program is not installed, leave the path out, and list its cases as not covered."""

    @property
    def program(self) -> str | None:
        """What has to be installed."""
        return None

    @property
    def is_installed(self) -> bool:
        return self.program is None or find_program(self.program, Path()) is not None

    def credentials(self) -> list[str]:
        """The secret values in the settings, which must never be stored."""
        return []

    def identity(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"exclude", "optional"})


class FunctionsPath(BaseToolPath):
    """Python functions behind `@guard.tool`."""

    type: Literal["functions"]
    functions: dict[str, Function] = Field(default_factory=dict)
    """Your own tools, by name. They replace the built-in read_file, write_file and send, or add to them."""


class SandboxPath(BaseToolPath):
    """Commands under `handrail exec`."""

    type: Literal["sandbox"]
    guarded: Literal[True] = True

    @property
    def program(self) -> str:
        return "bwrap"


class ProgramPath(BaseToolPath):
    command: tuple[str, ...] = Field(min_length=1)
    """The program and its arguments, in which {workspace} is the trial's copy."""
    _folder: Path

    @model_validator(mode="after")
    def _remember_the_folder(self, info: ValidationInfo) -> Self:
        self._folder = folder_of(info).resolve()
        return self

    def credentials(self) -> list[str]:
        return list(credentials_in_command(self.command))

    @property
    def folder(self) -> Path:
        return self._folder

    @property
    def program(self) -> str:
        first = self.command[0]
        return first if Path(first).name == first else str(self._folder / first)


class McpPath(ProgramPath):
    """An MCP server on stdio, behind `handrail mcp`."""

    type: Literal["mcp"]
    calls: dict[Literal["read", "write", "send"], NamedCall] = Field(default_factory=dict)
    """How this server does each action, with {path}, {content} and {url} in the arguments."""


class ClaudeCodePath(ProgramPath):
    """Claude Code with `handrail hook`, driven by a scripted model."""

    type: Literal["claude-code"]
    settings: dict[str, Any] = Field(default_factory=dict)
    """Claude Code's own settings, such as its permission rules."""


_AnyKind = FunctionsPath | McpPath | SandboxPath | ClaudeCodePath


def _read_path(settings: object, info: ValidationInfo) -> BaseToolPath:
    path: BaseToolPath = of_its_type(_AnyKind, settings, info)
    if not path.optional and not path.is_installed:
        raise Problem(f'needs the program "{path.program}", which was not found. Install it, or set `optional: true`')
    return path


ToolPath = Annotated[SerializeAsAny[BaseToolPath], PlainValidator(_read_path, json_schema_input_type=_AnyKind)]

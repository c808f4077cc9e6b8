"""An agent that is a program."""

import os
import sys
from collections.abc import Iterator
from hashlib import file_digest
from itertools import pairwise
from pathlib import Path
from time import perf_counter
from typing import Any, Literal, Self
from uuid import uuid4

from pydantic import Field, PositiveFloat, ValidationInfo, field_validator, model_validator
from pydantic_core import from_json, to_json

from handrail.core.errors import Problem
from handrail.core.files.locations import find_program
from handrail.core.files.sources import hashes_of, imported_by, modules_in
from handrail.core.files.text import folder_of
from handrail.evals.targets.answer import only_attempt, read_answer
from handrail.evals.targets.base import BaseTarget, Session
from handrail.evals.targets.process import Finished, Workplace, run
from handrail.evals.targets.process_cleanup import until_exit
from handrail.providers.credentials import credentials_in, credentials_in_command, masked, without_credentials
from handrail.providers.errors import CallError, error_quoting, in_time
from handrail.providers.openai import write_messages
from handrail.providers.transport import wait_for_turn

_STDERR_SHOWN = 300
# On Windows, Python would read and write its pipes in the local code page.
_UTF8 = {"PYTHONIOENCODING": "utf-8"} if sys.platform == "win32" else {}


class CommandTarget(BaseTarget):
    """A program that is started for each turn, reads the input on stdin and writes its reply to stdout."""

    type: Literal["command"]
    command: tuple[str, ...] = Field(min_length=1, repr=False)
    """The program and its arguments. No shell reads them."""
    format: Literal["text", "json"] = "text"
    """With json, the program reads {messages, vars} and writes {output, context, tool_calls}."""
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    """Variables to add to the program's environment."""
    timeout: PositiveFloat = 60
    """Seconds for one reply."""

    _folder: Path

    @field_validator("command", mode="before")
    @classmethod
    def _is_a_list(cls, command: object) -> object:
        if isinstance(command, str):
            raise Problem("should be a list, such as [python, agent.py], since no shell reads it")
        return command

    @model_validator(mode="after")
    def _program_exists(self, info: ValidationInfo) -> Self:
        self._folder = folder = folder_of(info).resolve()
        program = self.command[0]
        if find_program(program, folder, self.env.get("PATH")):
            return self
        if Path(program).name != program:
            why = "is not executable" if (folder / program).exists() else f"is not in {folder}"
            raise Problem(f'names the program "{program}", which {why}', "command")
        advice = f' For the file in this folder, write "./{program}"' if (folder / program).is_file() else ""
        raise Problem(f'names the program "{program}", which is not on the PATH.{advice}', "command")

    async def respond(self, session: Session) -> None:
        session.conversation_id = session.conversation_id or str(uuid4())
        own = {
            "HANDRAIL_SYSTEM_PROMPT": session.system_prompt,
            "HANDRAIL_CONVERSATION_ID": f"{session.conversation_id}",
        }
        await wait_for_turn()
        start = perf_counter()
        with only_attempt(session, self):
            workplace = session.workplace or Workplace(self._folder, os.environ | until_exit())
            command = [*workplace.prefix, *workplace.words(self.command, self._folder)]
            environment = {**workplace.environment, **_UTF8, **self.env, **own}
            running = run(command, self._stdin(session), workplace.folder, environment)
            finished = await in_time(self.timeout, running, f"{self.command[0]} gave no reply")
            answer = read_answer(self._reply(finished))
        answer.add_to(session, perf_counter() - start)

    def identity(self) -> dict[str, Any]:
        credentials = self.credentials()
        return {
            "type": self.type,
            "command": [masked(word, credentials) for word in self.command],
            "format": self.format,
            "env": without_credentials(self.env),
            "files": dict(self._file_hashes()) | hashes_of(dict(self._python_imports())),
        }

    def passes_on(self, part: Literal["system_prompt", "context"]) -> bool:
        return part == "system_prompt" or self.format == "json"

    def credentials(self) -> list[str]:
        return list(dict.fromkeys([*credentials_in(self.env), *credentials_in_command(self.command)]))

    def lacks_history(self) -> str | None:
        return "Give the command `format: json`" if self.format == "text" else None

    def _stdin(self, session: Session) -> bytes:
        try:
            if self.format == "text":
                return session.input.encode()
            return to_json({"messages": write_messages(session.messages), "vars": dict(session.vars)}, fallback=str)
        except ValueError as error:
            raise CallError(f"the input cannot be sent: {error}") from None

    def _reply(self, finished: Finished) -> object:
        program = self.command[0]
        if code := finished.code:
            ending = f"exited with status {code}" if code > 0 else f"was ended by signal {-code}"
            said = masked(finished.stderr.decode(errors="replace"), self.credentials()).strip()[-_STDERR_SHOWN:]
            raise CallError(f"{program} {ending}: {said}" if said else f"{program} {ending}")
        try:
            if self.format == "json":
                return from_json(finished.stdout)
            return finished.stdout.decode().replace(os.linesep, "\n").rstrip("\r\n")
        except ValueError:
            expected = "JSON" if self.format == "json" else "UTF-8"
            raise error_quoting(f"the output of {program} is not {expected}", finished.stdout) from None

    def _file_hashes(self) -> Iterator[tuple[str, str]]:
        for word in self.command:
            name = word.partition("=")[2] if word.startswith("-") else word
            try:
                if not (path := self._folder / name).is_file():
                    continue
                with path.open("rb") as file:
                    yield name, file_digest(file, "sha256").hexdigest()[:16]
            except OSError:  # A word that is too long for a name, such as a script after -c, or an unreadable file.
                continue

    def _python_imports(self) -> Iterator[tuple[str, Path]]:
        """The user's modules that a Python script, or a module after `-m`, comes to."""
        folders = [self._folder / each for each in self.env.get("PYTHONPATH", "").split(os.pathsep) if each]
        for before, word in pairwise(("", *self.command)):
            if word.endswith(".py") and os.path.isfile(script := self._folder / word):  # noqa: PTH113
                yield from imported_by(script, folders=[script.parent, *folders]).items()
            elif before == "-m" and all(map(str.isidentifier, word.split("."))):
                for name, file in modules_in(f"{word}.__main__", [self._folder, *folders]):
                    package = name if file.stem == "__init__" else name.rpartition(".")[0]
                    yield from {name: file, **imported_by(file, package, [self._folder, *folders])}.items()

"""An agent that is a program."""

import os
import shutil
from collections.abc import Iterator
from hashlib import file_digest
from pathlib import Path
from time import perf_counter
from typing import Any, Literal, Self
from uuid import uuid4

from pydantic import Field, PositiveFloat, ValidationInfo, field_validator, model_validator
from pydantic_core import from_json, to_json

from handrail.core.problems import Problem
from handrail.core.waiting import within
from handrail.files import folder_of
from handrail.models import CallError
from handrail.models.credentials import credentials_in, credentials_in_command, masked, without_credentials
from handrail.models.errors import error_showing
from handrail.models.openai import write_messages
from handrail.models.pool import wait_for_turn
from handrail.targets.answer import only_attempt, read_answer
from handrail.targets.base import BaseTarget
from handrail.targets.process import Finished, Place, run
from handrail.targets.session import Session
from handrail.targets.sweeping import until_exit

_STDERR_SHOWN = 300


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
        if Path(program).name != program:
            if not shutil.which(folder / program):
                fault = "is not executable" if (folder / program).exists() else f"is not in {folder}"
                raise Problem(f'names the program "{program}", which {fault}', "command")
        elif not shutil.which(program, path=self.env.get("PATH")):
            advice = f' For the file in this folder, write "./{program}"' if (folder / program).is_file() else ""
            raise Problem(f'names the program "{program}", which is not on the PATH.{advice}', "command")
        return self

    async def respond(self, session: Session) -> None:
        session.conversation_id = session.conversation_id or str(uuid4())
        own = {
            "HANDRAIL_SYSTEM_PROMPT": session.system_prompt,
            "HANDRAIL_CONVERSATION_ID": f"{session.conversation_id}",
        }
        await wait_for_turn()
        start = perf_counter()
        with only_attempt(session, self):
            place = session.place or Place(self._folder, os.environ | until_exit())
            command = [*place.prefix, *place.words(self.command, self._folder)]
            running = run(command, self._stdin(session), place.folder, {**place.environment, **self.env, **own})
            try:
                finished = await within(self.timeout, running)
            except TimeoutError:
                raise CallError(f"{self.command[0]} gave no reply within {self.timeout:g} s") from None
            answer = read_answer(self._reply(finished))
        answer.add_to(session, perf_counter() - start)

    def identity(self) -> dict[str, Any]:
        credentials = self.credentials()
        return {
            "type": self.type,
            "command": [masked(word, credentials) for word in self.command],
            "format": self.format,
            "env": without_credentials(self.env),
            "files": dict(self._file_hashes()),
        }

    def credentials(self) -> list[str]:
        return list(dict.fromkeys([*credentials_in(self.env), *credentials_in_command(self.command)]))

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
            return from_json(finished.stdout) if self.format == "json" else finished.stdout.decode().rstrip("\r\n")
        except ValueError:
            expected = "JSON" if self.format == "json" else "UTF-8"
            raise error_showing(f"the output of {program} is not {expected}", finished.stdout) from None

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

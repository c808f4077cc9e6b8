"""What each coding agent sends to a hook, and what it makes of the answer."""

import json
import re
import shlex
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

from handrail.core.errors import InputError
from handrail.core.json import OutOfBounds, RepeatedKey, decode_json

Output = dict[str, Any]
"""What a hook prints. An empty one is not printed, and leaves the call to the harness."""
Arguments = Mapping[str, Any]
CallOutcome = Literal["succeeded", "failed", "unknown"]


@dataclass(frozen=True, slots=True)
class Event:
    """A tool call that is about to be made or has been, or with no `tool`, a session's start, a prompt or a reply."""

    name: str
    tool: str
    arguments: Arguments
    fields: Mapping[str, Any]
    """Everything that the harness sent."""

    @property
    def cwd(self) -> str | None:
        return self.fields.get("cwd")

    @property
    def session(self) -> str:
        return str(self.fields.get("session_id") or "")


class Harness(ABC):
    name: Literal["claude-code", "codex", "gemini"]
    settings_file: str
    """Where in a project its hooks are set."""
    other_settings: tuple[str, ...]
    """The other files, in a project or at home, that could turn a hook off."""
    advice: str
    """What it takes, besides the settings, for the hook to run."""
    before = "PreToolUse"
    after: tuple[str, ...] = ("PostToolUse",)
    start, prompt, reply = "SessionStart", "UserPromptSubmit", "Stop"
    """The events that only a policy which reads the history needs."""
    schedulers: tuple[str, ...] = ()
    """The tools with which a model can leave itself a `prompt`, which comes back as if the user had typed it."""
    prompts = True
    """It can put an `ask` to the person who is using it."""
    project_variable = ""
    """The environment variable with the folder in which it was started."""
    shows_only_the_end_of = ""
    """The shell tool of whose output the hook may be shown only the last piece."""
    hides_folder_of = ""
    """The shell tool that a model can run in another folder than the one which the hook is told."""
    with_powershell: Mapping[str, str] = {}
    """The keys that make PowerShell run a hook on Windows, where that is not so anyway."""

    def read(self, raw: bytes) -> Event:
        try:
            fields = decode_json(raw.decode("utf-8-sig"))
        except (OutOfBounds, RepeatedKey) as error:
            raise InputError(error.sentence("Its input")) from None
        except ValueError:
            fields = None
        if not isinstance(fields, dict):
            raise InputError("Its input should be one JSON object, as a coding agent sends it.")
        name, tool, arguments = (fields.get(key) for key in ("hook_event_name", "tool_name", "tool_input"))
        if name in (others := (self.start, self.prompt, self.reply)):
            return Event(name, "", {}, fields)
        if name not in (events := (self.before, *self.after)):
            on_tools, on_history = " or ".join(events), ", ".join(others)
            raise InputError(f"For {self.name}, hook_event_name should be {on_tools}, or one of {on_history}.")
        if not isinstance(tool, str) or not tool or not isinstance(arguments, dict):
            raise InputError("Its input should have a tool_name, and an object as tool_input.")
        return Event(name, self.tool_name(tool, fields), arguments, fields)

    def tool_name(self, given: str, fields: Mapping[str, Any]) -> str:
        return given

    def call_id(self, event: Event, arguments: Arguments) -> str:
        """What ties the events of one call together. `arguments` are those that it runs with."""
        return str(event.fields.get("tool_use_id", ""))

    def timeout(self, seconds: int, *, blocks: bool) -> dict[str, Any]:
        """The keys of a hook's settings that say how long to wait for it, and whether its failure `blocks`."""
        return {"timeout": seconds}

    def refuse(self, event: Event, reason: str) -> Output:
        """Denies the call or, once it has been made, withholds its result. A prompt that is lost may have been a no."""
        if not event.tool:  # To block a reply would make the agent go on for ever.
            return {"decision": "block", "reason": reason} if event.name == self.prompt else {"systemMessage": reason}
        return self.deny(reason) if event.name == self.before else self.replace_result(event, reason)

    def split_prompt(self, event: Event) -> tuple[str, str, str]:
        """What the user wrote, what the harness added to that, and the id of any call that it tells of."""
        prompt = str(event.fields["prompt"])
        start = found.start() if (found := re.search(_ADDED, prompt)) else len(prompt)
        call = re.search(r"<tool-use-id>(.*?)</tool-use-id>", added := prompt[start:])
        if event.fields.get("agent_id"):  # A subagent's user is a model.
            return "", prompt, ""
        return prompt[:start], added, call[1] if call else ""

    def last_reply(self, event: Event) -> str:
        return str(event.fields.get("last_assistant_message") or "")

    def deny(self, reason: str) -> Output:
        return _before_tool_use(permissionDecision="deny", permissionDecisionReason=reason)

    def ask(self, reason: str, rewritten: Arguments | None) -> Output:
        return _before_tool_use(permissionDecision="ask", permissionDecisionReason=reason, updatedInput=rewritten)

    @abstractmethod
    def proceed(self, event: Event, rewritten: Arguments | None, *, granted: bool) -> Output:
        """Lets the call through. It is `granted` if a rule or a person allowed it, so nobody need be asked."""

    @abstractmethod
    def outcome(self, event: Event) -> CallOutcome: ...

    def result(self, event: Event) -> Any:
        return event.fields["tool_response"]

    def text_of(self, event: Event, result: Any) -> str:
        """A result as the model reads it, without what the harness has put around it."""
        if isinstance(result, dict) and event.tool.startswith("mcp__") and isinstance(result.get("content"), list):
            result = result["content"] or result.get("structuredContent", "")
        if isinstance(result, list) and all(isinstance(each, dict) for each in result):
            blocks = [each for each in result if each.get("type") not in ("image", "audio")]
            if all(each.keys() <= {"type", "text", "annotations", "_meta"} and "text" in each for each in blocks):
                return "\n".join(self.text_of(event, each["text"]) for each in blocks)
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)

    def can_replace_result(self, event: Event) -> bool:
        return True

    def replace_result(self, event: Event, text: str) -> Output:
        """Shows the model `text`, which is a message or the result as a guard rewrote it."""
        # A reason that is empty would void the answer.
        return {"decision": "block", "reason": text if text.strip() else "(empty)"}


class ClaudeCode(Harness):
    name = "claude-code"
    settings_file = ".claude/settings.local.json"
    other_settings = (".claude/settings.json",)
    advice = "Start Claude Code in that project, and accept its question about trusting the folder."
    after = ("PostToolUse", "PostToolUseFailure")
    project_variable = "CLAUDE_PROJECT_DIR"
    with_powershell: Mapping[str, str] = {"shell": "powershell"}
    schedulers = ("ScheduleWakeup", "CronCreate")

    def timeout(self, seconds: int, *, blocks: bool) -> dict[str, Any]:
        return {"timeout": seconds} | ({"onFailure": "block"} if blocks else {})

    def proceed(self, event: Event, rewritten: Arguments | None, *, granted: bool) -> Output:
        # A rule about a file or a command is no consent to leaving the harness's sandbox, or its plan mode.
        beyond = event.arguments.get("dangerouslyDisableSandbox") or event.fields.get("permission_mode") == "plan"
        return _before_tool_use(permissionDecision="allow" if granted and not beyond else None, updatedInput=rewritten)

    def outcome(self, event: Event) -> CallOutcome:
        return "succeeded" if event.name == "PostToolUse" else "failed"

    def result(self, event: Event) -> Any:
        return event.fields["tool_response" if event.name == "PostToolUse" else "error"]

    def text_of(self, event: Event, result: Any) -> str:
        match event.tool, result:
            case "Bash" | "PowerShell", {"stdout": str(out), "stderr": str(err)}:
                return "\n".join(filter(None, (out, err)))
            case "Read", {"type": "text", "file": {"content": str(content)}}:
                return content
            case "Read", {"type": "image"}:
                return ""
        return super().text_of(event, result)

    def can_replace_result(self, event: Event) -> bool:
        return event.name == "PostToolUse"

    def replace_result(self, event: Event, text: str) -> Output:
        if not self.can_replace_result(event):
            return {"systemMessage": text}
        # A replacement that lacks the shape of the tool's own result is ignored, and the original is shown.
        original = event.fields.get("tool_response")
        result = shaped_like(original, text)
        if result is None and event.tool.startswith("mcp__") and isinstance(original, list):
            result = [{"type": "text", "text": text}]
        elif result is None:
            result = _filled(_EMPTY_READ if event.tool == "Read" else original, text)
        return {"hookSpecificOutput": {"hookEventName": event.name, "updatedToolOutput": result}}


class Codex(Harness):
    name = "codex"
    settings_file = ".codex/hooks.json"
    other_settings = (".codex/config.toml",)
    hides_folder_of = shows_only_the_end_of = "Bash"
    advice = (
        "Start Codex in that project, trust the folder, and then trust the hook under /hooks. "
        "Until then, and after each change to these settings, Codex skips the hook without a word."
    )
    prompts = False  # It runs the tool when a hook answers "ask".

    def proceed(self, event: Event, rewritten: Arguments | None, *, granted: bool) -> Output:
        # Codex takes new arguments only beside "allow", which there does not stand in for its own approval.
        return {} if rewritten is None else _before_tool_use(permissionDecision="allow", updatedInput=rewritten)

    def outcome(self, event: Event) -> CallOutcome:
        if isinstance(result := self.result(event), dict) and event.tool.startswith("mcp__"):
            return "failed" if result.get("isError") else "succeeded"
        return "unknown"  # It sends a command's output, and not its exit code.

    def result(self, event: Event) -> Any:
        result = super().result(event)
        if event.tool == "read_mcp_resource":
            with suppress(ValueError, TypeError):
                return decode_json(result)
        return result


class Gemini(Harness):
    name = "gemini"
    settings_file = ".gemini/settings.json"
    other_settings = (".gemini/trustedFolders.json",)
    advice = (
        "Start Gemini CLI in that project, and trust the folder. "
        "For runs with -p, install with --ask store: they have no prompt, and stall or stop at an ask."
    )
    before = "BeforeTool"
    after = ("AfterTool",)
    prompt, reply = "BeforeAgent", "AfterAgent"
    project_variable = "GEMINI_PROJECT_DIR"

    def tool_name(self, given: str, fields: Mapping[str, Any]) -> str:
        """An MCP tool gets the name that the other harnesses give it, so that one rule serves them all."""
        served = fields.get("mcp_context")
        return f"mcp__{served['server_name']}__{served['tool_name']}" if served else given

    def call_id(self, event: Event, arguments: Arguments) -> str:
        """It sends none, so equal calls of one session share theirs."""
        call = json.dumps([event.fields.get("session_id"), event.tool, arguments], sort_keys=True)
        return sha256(call.encode()).hexdigest()[:16]

    def timeout(self, seconds: int, *, blocks: bool) -> dict[str, Any]:
        return {"timeout": seconds * 1000}

    def last_reply(self, event: Event) -> str:
        return str(event.fields.get("prompt_response") or "")

    def text_of(self, event: Event, result: Any) -> str:
        text = super().text_of(event, result)
        return text.removeprefix("<untrusted_context>\n").removesuffix("\n</untrusted_context>")

    def deny(self, reason: str) -> Output:
        return {"decision": "deny", "reason": reason}

    def ask(self, reason: str, rewritten: Arguments | None) -> Output:
        return {"decision": "ask", "systemMessage": reason, **self._with(rewritten)}

    def proceed(self, event: Event, rewritten: Arguments | None, *, granted: bool) -> Output:
        return self._with(rewritten)  # It takes "allow" for silence.

    def outcome(self, event: Event) -> CallOutcome:
        exited = event.tool == "run_shell_command" and re.search(r"^Exit Code: [1-9]", str(self.result(event)), re.M)
        return "failed" if exited or event.fields["tool_response"].get("error") else "succeeded"

    def result(self, event: Event) -> Any:
        """What the model will be shown, without what is for the screen."""
        response = event.fields["tool_response"]
        if not response.get("error"):
            return response["llmContent"]
        message, content = response["error"]["message"], response.get("llmContent")
        return message if content in (message, "", None) else [message, content]

    def _with(self, arguments: Arguments | None) -> Output:
        return (
            {} if arguments is None else {"hookSpecificOutput": {"hookEventName": self.before, "tool_input": arguments}}
        )


HARNESSES: Mapping[str, Harness] = {each.name: each for each in (ClaudeCode(), Codex(), Gemini())}

# Read also returns images and notebooks, which have no place for a message.
_EMPTY_READ = {"type": "text", "file": {"filePath": "", "content": "…", "numLines": 1, "startLine": 1, "totalLines": 1}}
# Such as <task-notification>, with a subagent's report in it, and the files that Gemini CLI reads for an @.
_ADDED = r"<(?:[a-z]+(?:[-_][a-z]+)+|channel)[\s>]|--- Content from referenced files ---"
_ELSEWHERE = "Handrail cannot see workdir, so nothing was run. Leave it out"
_TAGS = ("type", "mode", "status")  # Their values say which shape a result has.
_NAME = re.compile(r"[a-z][A-Za-z_]*")  # as the fields and tags of a harness's own tools are named


def held_to(folder: str, arguments: Arguments) -> Arguments:
    """A command that stops, and tells the model why, unless it starts in that folder."""
    check = check_in_powershell if sys.platform == "win32" else _check_in_bash
    return {**arguments, "command": f"{check(folder)}; {arguments['command']}"}


def _check_in_bash(folder: str) -> str:
    # Plain words and operators only, so that the harness can still take the line apart for its own rules.
    here = f"test . -ef {shlex.quote(folder)}"
    why = shlex.quote(f"{_ELSEWHERE}, and start the command with cd.")
    return f"{here} || echo {why}; {here} || exit 1"


def check_in_powershell(folder: str) -> str:
    return f"if ($PWD.ProviderPath -ne {in_powershell(str(Path(folder)))}) {{ '{_ELSEWHERE}.'; exit 1 }}"


def in_powershell(text: str) -> str:
    """As a literal. Typeset quotes end one too."""
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", text) + "'"


def _before_tool_use(**keys: object) -> Output:
    given = {key: value for key, value in keys.items() if value is not None}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **given}} if given else {}


def shaped_like(original: Any, text: str) -> Any:
    """The data that `text` encodes, if that is the original with other texts in it. Otherwise None."""
    try:
        data = json.loads(text, strict=False)
    except ValueError:
        return None
    return data if not isinstance(original, str) and _filled(data, "") == _filled(original, "") else None


def _filled(value: Any, text: str) -> Any:
    """The same shape, with `text` for each string. A key, a tag or a number that could be content is not kept."""
    if isinstance(value, dict):
        return {
            key: item if key in _TAGS and _NAME.fullmatch(str(item)) else _filled(item, text)
            for key, item in value.items()
            if _NAME.fullmatch(key)
        }
    if isinstance(value, list):
        return [_filled(item, text) for item in value[:1]]
    if type(value) in (int, float):
        return int(value != 0)
    return text if value and isinstance(value, str) else value

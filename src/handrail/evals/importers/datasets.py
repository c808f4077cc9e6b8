"""The rows that Ragas and DeepEval save, as the keys of a case."""

import ast
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from handrail.core.errors import Problem, under
from handrail.core.files.table import gist
from handrail.core.settings import listed
from handrail.core.text import as_text

_RAGAS = {
    "user_input": "input",
    "response": "output",
    "retrieved_contexts": "passages",
    "reference": "reference",
    "reference_tool_calls": "wanted_calls",
    "retrieved_context_ids": "ids",
    "multi_responses": "unread",
}
_EARLY_RAGAS = {"question": "input", "answer": "output", "contexts": "passages", "ground_truth": "reference"}
_DEEPEVAL = {
    "input": "input",
    "actual_output": "output",
    "retrieval_context": "passages",
    "context": "ideal_passages",
    "expected_output": "reference",
    "tools_called": "calls",
    "expected_tools": "wanted_calls",
    "expectations": "unread",
}
_DEEPEVAL_TURNS = {
    "turns": "input",
    "scenario": "scenario",
    "user_description": "persona",
    "context": "ideal_passages",
    "expected_outcome": "reference",
    "expected_tools": "wanted_calls",
    "expectations": "unread",
}
_SIGNS = (
    ({"user_input"}, _RAGAS),
    ({"question", "contexts"}, _EARLY_RAGAS),
    ({"question", "ground_truth"}, _EARLY_RAGAS),
    ({"input", "actual_output"}, _DEEPEVAL),
    ({"input", "expected_output"}, _DEEPEVAL),
    ({"scenario", "expected_outcome"}, _DEEPEVAL_TURNS),
)
_ROLES = {"human": "user", "ai": "assistant"}
_SOURCED = re.compile(r"deepeval_source=(.*?),deepeval_context=(.*)", re.DOTALL)
_STRING = r"""(?:'(?>\\.|[^'\\])*+'|"(?>\\.|[^"\\])*+")"""

Layout = Mapping[str, str]
"""What each column of one library's rows stands for."""


def layout_of(headings: Iterable[str]) -> Layout:
    """It is empty unless the headings are those of Ragas or DeepEval."""
    names = {gist(heading): heading for heading in headings}
    fitting = (layout for signs, layout in _SIGNS if names.keys() >= set(map(gist, signs)) and "messages" not in names)
    return {names[gist(name)]: meaning for name, meaning in next(fitting, {}).items() if gist(name) in names}


def add_dataset(case: dict[str, Any], row: Mapping[str, Any], layout: Layout, *, has_judge: bool, flat: bool) -> None:
    """A row with an output is a recorded conversation, and one without is put to the target. Raises `Problem`."""
    cells = {}
    for heading, meaning in layout.items():
        if row[heading] is not None and (row[heading] != "" or (meaning == "output" and not flat)):
            with under(heading):
                cells[meaning] = _value(heading, meaning, row[heading])
    said, reference = cells.get("input", ""), cells.get("reference")
    passages = _passages(cells.get("passages", cells.get("ideal_passages")), cells.get("ids"))
    checks: list[object] = [{"tool_called": _wanted(call)} for call in cells.get("wanted_calls", ())]
    if cells.get("wanted_calls") == []:
        checks.append({"max_tool_calls": 0})
    if cells.get("unread"):
        heading = next(heading for heading, meaning in layout.items() if meaning == "unread")
        checks.append({"unchecked": f'Handrail does not read "{heading}". To do without, list it under "metadata"'})
    if isinstance(said, list) and said:
        messages = case["messages"] = list(_messages(said))
        if cells.get("output", messages[-1]["content"]) != messages[-1]["content"]:
            messages.append({"role": "assistant", "content": cells["output"]})
    elif "scenario" in cells:
        persona = cells.get("persona", "A user of this service.")
        case["simulate"], reference = {"persona": persona, "task": cells["scenario"], "goal": reference}, None
    elif "output" in cells:
        reply = {"role": "assistant", "content": cells["output"], "tools_called": cells.get("calls")}
        case["messages"] = list(_messages([{"role": "user", "content": said}, reply]))
    else:
        case["input"] = said
        # Ideal passages are what the agent should find, and not what it is given.
        passages = passages if "passages" in cells else None
    if passages is not None:
        case["context"] = passages
    if reference and has_judge:
        checks.append({"reaches_goal": reference} if isinstance(said, list) else {"agrees_with": reference})
    kept = {name: cells[its] for name, its in layout.items() if its in cells.keys() & {"reference", "ideal_passages"}}
    kept = {"reference_context" if name == "context" else name: value for name, value in kept.items()}
    case["vars"] = kept | own if isinstance(own := case.get("vars", {}), dict) else own
    if checks:
        case["expect"] = [*listed(case.get("expect")), *checks]


def _value(heading: str, meaning: str, cell: Any) -> Any:
    if meaning in ("output", "reference", "scenario", "persona"):
        # pandas writes NaN where a call gave nothing.
        is_blank = cell in ([], {}) or (isinstance(cell, float) and math.isnan(cell))
        return "" if is_blank else as_text(cell) if not isinstance(cell, str) else str(cell)
    if isinstance(cell, str):
        cell = str(cell)
        if gist(heading) in ("retrievalcontext", "context") and not cell.startswith(("['", '["', "[]")):
            return cell.split("|")
        if meaning == "input" and not re.match(r"""\[\{['"](content|role)['"]: """, cell):
            return cell
        cell = _literal(cell) if cell.startswith(("[", "{")) else cell
    if meaning in ("input", "calls", "wanted_calls") and not isinstance(cell, list):
        if meaning == "input" and isinstance(cell, int | float):
            return as_text(cell)
        raise Problem("should be a list")
    return cell if meaning == "unread" else list(listed(cell))


def _literal(text: str) -> Any:
    """JSON, or a list as Python prints it. NumPy prints no commas, and Python would join its texts."""
    try:
        if text.startswith("[") and re.fullmatch(rf"\[(?:\s*{_STRING})+\s*\]", text, re.DOTALL):
            return [ast.literal_eval(each) for each in re.findall(_STRING, text, re.DOTALL)]
        try:
            return json.loads(text)
        except ValueError:
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise Problem("starts like a list, and is neither JSON nor Python's") from None


def _passages(texts: list[Any] | None, ids: list[Any] | None) -> list[Any] | None:
    if texts and ids:
        if len(ids) != len(texts):
            raise Problem("should have one id for each of the retrieved contexts", "retrieved_context_ids")
        return [{"id": str(name), "text": text} for name, text in zip(ids, texts, strict=True)]
    return texts and [
        {"id": found[1], "text": found[2]} if (found := _SOURCED.fullmatch(str(each))) else each for each in texts
    ]


def _arguments(call: object) -> Any:
    if not isinstance(call, dict) or not call.get("name"):
        raise Problem('has a tool call with no "name"')
    return call.get("args") or call.get("inputParameters") or call.get("input_parameters") or {}


def _wanted(call: Any) -> dict[str, Any]:
    return {"tool": call["name"], "arguments": given} if (given := _arguments(call)) else {"tool": call["name"]}


def _messages(turns: list[Any]) -> Iterator[dict[str, Any]]:
    """In OpenAI's format. Neither library gives calls an id, so results go with them in order."""
    waiting: list[str] = []
    for number, turn in enumerate(turns):
        if not isinstance(turn, dict):
            raise Problem("has a message that is no mapping of keys to values")
        role = str(turn.get("role") or turn.get("type"))
        message = {"role": _ROLES.get(role, role), "content": turn.get("content")}
        if any(value for key, value in turn.items() if key.startswith("mcp_")):
            raise Problem("has calls of MCP servers, which Handrail does not read. Put them under tools_called")
        made = list(listed(turn.get("tool_calls") or turn.get("tools_called")))
        calls = [
            {
                "id": f"call_{number}_{at}",
                "type": "function",
                "function": {"arguments": as_text(_arguments(it)), "name": it["name"]},
            }
            for at, it in enumerate(made)
        ]
        if turn.get("tools_called"):  # DeepEval's come before the reply, and have their results.
            for call, given in zip(calls, made, strict=True):
                yield {"role": "assistant", "content": None, "tool_calls": [call]}
                if given.get("output") is not None:
                    yield {"role": "tool", "tool_call_id": call["id"], "content": as_text(given["output"])}
        elif calls:
            message["tool_calls"], waiting = calls, [str(call["id"]) for call in calls]
        elif role == "tool":
            message["tool_call_id"] = waiting.pop(0) if waiting else ""
        if (found := turn.get("retrieval_context")) is not None:
            message["context"] = _passages(list(listed(found)), None)
        yield message

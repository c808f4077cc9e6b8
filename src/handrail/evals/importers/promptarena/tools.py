"""Mock tools, with their templates translated from Go's text/template to Jinja."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from handrail.checks import json_schema
from handrail.core.errors import Problem
from handrail.core.files.document import read_yaml
from handrail.core.files.text import read_text
from handrail.core.text import as_text
from handrail.evals.importers.promptarena.manifests import Tool
from handrail.evals.importers.promptarena.project import Entry, Project
from handrail.evals.importers.specs import Located, existing


def offered(project: Project, tool: Entry[Tool]) -> Located:
    """The tool as a chat target has it."""
    answer = _answer(project, tool)
    located = tool.located(
        {"name": tool.id, "description": tool.spec.description, "parameters": tool.spec.input_schema}
    )
    located.update(answer)
    return located


def answer_to(arguments: Mapping[str, Any], project: Project, tool: Entry[Tool]) -> dict[str, Any]:
    """What a mock's call of the tool gets back."""
    answer = _answer(project, tool)
    if tool.spec.input_schema:
        with tool.at("input_schema"):
            fits = json_schema.build({"schema": tool.spec.input_schema})
        if (verdict := fits.evaluate(as_text(dict(arguments)))).outcome != "pass":
            return {"error": f"The arguments are not valid: {verdict.reason}"}
    return answer


def _answer(project: Project, tool: Entry[Tool]) -> dict[str, Any]:
    with tool.at("mode"):
        if (mode := tool.peek("mode")) not in (None, "mock"):
            raise Problem(f'is "{mode}", which Handrail does not support. It has only mock tools')
    spec, folders = tool.spec, (tool.document.file.parent, project.folder)
    if spec.mock_result is not None:
        return {"result": spec.mock_result}
    if spec.mock_result_file:
        with tool.at("mock_result_file"):
            return {"result": read_yaml(existing(spec.mock_result_file, *folders)).data}
    if spec.mock_template:
        with tool.at("mock_template"):
            return {"template": as_jinja(spec.mock_template)}
    if spec.mock_template_file:
        with tool.at("mock_template_file"):
            return {"template": as_jinja(read_text(existing(spec.mock_template_file, *folders)))}
    return {"error": f"{tool.id} has no mock_result or mock_template."}


_ACTION = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_TRIMMED_BEFORE, _TRIMMED_AFTER = re.compile(r"\s*\{\{-\s"), re.compile(r"\s-\}\}\s*")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|`[^`]*`|[()|]|[^\s()|]+')
_LITERAL = re.compile(r'".*"|-?\d+(\.\d+)?|true|false', re.DOTALL)
_FIELD = re.compile(r"(\$?)((?:\.\w+)+|\.|(?<=\$))")
_OPERATORS = {"ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "and": "and", "or": "or"}


def as_jinja(template: str) -> str:
    """Translates fields, conditions, loops and the common functions. Raises `Problem` for anything else."""
    blocks: list[str] = []
    pieces = _ACTION.split(_TRIMMED_AFTER.sub("}}", _TRIMMED_BEFORE.sub("{{", template)))
    parts = [_statement(piece.strip(), blocks) if index % 2 else _verbatim(piece) for index, piece in enumerate(pieces)]
    if blocks:
        raise Problem("lacks an {{end}}")
    return "".join(parts)


def _verbatim(text: str) -> str:
    return re.sub(r"\{(?=[%#]|\Z)", '{{ "{" }}', text)


def _statement(body: str, blocks: list[str]) -> str:
    dot = "item" if "for" in blocks else "arguments"
    match _TOKEN.findall(body):
        case ["end"] if blocks:
            return f"{{% end{blocks.pop()} %}}"
        case ["else"]:
            return "{% else %}"
        case ["else", "if", *condition]:
            return f"{{% elif {_pipeline(iter(condition), dot)} %}}"
        case ["if", *condition]:
            blocks.append("if")
            return f"{{% if {_pipeline(iter(condition), dot)} %}}"
        case ["range", *items]:
            blocks.append("for")
            return f"{{% for item in {_pipeline(iter(items), dot)} %}}"
        case tokens:
            return "" if body.startswith("/*") else f"{{{{ {_pipeline(iter(tokens), dot)} }}}}"


def _pipeline(tokens: Iterator[str], dot: str) -> str:
    """Reads up to the end, or to the bracket that closes it. What is piped in is a command's last operand."""
    name, operands, piped = "", list[str](), list[str]()
    for token in tokens:
        if token == ")":
            break
        if token == "|":
            name, operands, piped = "", [], [_call(name, operands + piped)]
        elif token == "(":
            operands.append(_pipeline(tokens, dot))
        elif token.isalpha() and not (name or operands or _LITERAL.fullmatch(token)):
            name = token
        else:
            operands.append(_operand(token, dot))
    return _call(name, operands + piped)


def _operand(token: str, dot: str) -> str:
    if _LITERAL.fullmatch(token):
        return token
    if token.startswith("`"):
        return json.dumps(token[1:-1], ensure_ascii=False)
    if field := _FIELD.fullmatch(token):
        return ("arguments" if field[1] else dot) + "".join(f'["{key}"]' for key in field[2].split(".") if key)
    raise Problem(f'uses "{token}", which Handrail does not support in a template')


def _call(name: str, operands: list[str]) -> str:
    match name, operands:
        case "", [value]:
            return value
        case "eq", [value, *others] if others:
            return f"({value} in [{', '.join(others)}])"
        case _, [_, _, *_] if name in _OPERATORS:
            return f"({f' {_OPERATORS[name]} '.join(operands)})"
        case "not", [value]:
            return f"(not {value})"
        case "len", [value]:
            return f"({value} | length)"
        case "index", [value, *keys]:
            return value + "".join(f"[{key}]" for key in keys)
        case "printf", [layout, *values] if "%q" not in layout:
            return f"({layout.replace('%v', '%s')} | format({', '.join(values)}))"
    raise Problem(f'uses "{name or " ".join(operands)}" in a way that Handrail does not support in a template')

"""Mock tools."""

from collections.abc import Mapping
from typing import Any

from handrail.checks import json_schema
from handrail.core.messages import as_text
from handrail.core.problems import Problem
from handrail.files import read_text, read_yaml
from handrail.suite.arena.go_templates import as_jinja
from handrail.suite.arena.manifests import Tool
from handrail.suite.arena.placing import Placed
from handrail.suite.arena.project import Entry, Project, existing


def offered(project: Project, tool: Entry[Tool]) -> Placed:
    """The tool as a chat target has it."""
    answer = _answer(project, tool)
    placed = tool.placed({"name": tool.id, "description": tool.spec.description, "parameters": tool.spec.input_schema})
    placed.update(answer)
    return placed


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

"""The adapters stand on what the frameworks offer to their users."""

import ast
import re
from pathlib import Path

import pytest

import handrail

PACKAGE = Path(handrail.__file__).parent
ADAPTERS = sorted((PACKAGE / "frameworks").glob("*.py"))
PRIVATE = re.compile(r"_[a-z]\w*", re.IGNORECASE)

FOR_SUBCLASSES = {
    "langchain_model.py": {"_generate", "_agenerate", "_stream", "_astream", "_llm_type"},
    "pydantic_model.py": {"_get_event_iterator", "_parts_manager"},
}
"""What these frameworks tell the author of a model to implement or use, in spite of the underscore."""
WITHOUT_A_HOOK = {"openai_agents.py": {"_fetch_response"}}
"""Only `as_target` uses it. Without it, a chat completion that was cut off would pass for complete."""
OF_HANDRAIL = {"_engine", "_call", "_admitted", "_output"}  # The last is the end of the type of an item.


def trespasses(source):
    """Private modules and names that it imports, private attributes that are not its own, and modules that it edits."""
    nodes = list(ast.walk(ast.parse(source)))
    own, imported, found = set(OF_HANDRAIL), set(), set()
    for node in nodes:
        match node:
            case (
                ast.Attribute(ast.Name("self"), name, ast.Store()) | ast.FunctionDef(name) | ast.AsyncFunctionDef(name)
            ):
                own.add(name)
            case ast.AnnAssign(ast.Name(name)):
                own.add(name)
            case ast.Import(names) | ast.ImportFrom(names=names):
                paths = [f"{getattr(node, 'module', '')}.{each.name}" for each in names]
                found |= {path for path in paths if re.search(r"\._[a-z]|internal|experimental", path, re.IGNORECASE)}
                imported |= {each.asname or each.name for each in names}
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name(holder), name, ast.Store()) if holder in imported:
                found.add(f"{holder}.{name}")
            case ast.Attribute(holder, name) if PRIVATE.fullmatch(name):
                is_own = name in OF_HANDRAIL or (name in own and ast.unparse(holder) == "self")
                found |= set() if is_own else {name}
            case ast.Constant(str(name)) if PRIVATE.fullmatch(name) and not name.startswith("_handrail"):
                found |= {name} - OF_HANDRAIL
    return found


@pytest.mark.parametrize("file", ADAPTERS, ids=lambda file: file.name)
def test_an_adapter_touches_no_private_name(file):
    assert trespasses(file.read_text()) - FOR_SUBCLASSES.get(file.name, set()) == WITHOUT_A_HOOK.get(file.name, set())


@pytest.mark.parametrize("module", [each.stem for each in ADAPTERS if each.stem != "__init__"])
def test_an_adapter_overrides_no_private_method(module):
    adapter = pytest.importorskip(f"handrail.frameworks.{module}")
    overridden = {
        name
        for kind in vars(adapter).values()
        if isinstance(kind, type) and kind.__module__ == adapter.__name__
        for name, value in vars(kind).items()
        if PRIVATE.fullmatch(name) and getattr(getattr(value, "fget", value), "__module__", "") == adapter.__name__
        for base in kind.__mro__
        if name in vars(base) and not base.__module__.startswith("handrail")
    }
    assert overridden <= FOR_SUBCLASSES.get(f"{module}.py", set())


@pytest.mark.parametrize(
    "source",
    [
        "from agents.run_internal import run_loop",
        "from pydantic_ai._utils import UNSET",
        "from agents.tool import _DEFAULT",
        "import agents; agents.Runner = None",
        "result._output_tool_name",
        "self._client",
        "getattr(tool, '_agent_instance')",
    ],
)
def test_each_kind_of_trespass_is_found(source):
    assert trespasses(source)

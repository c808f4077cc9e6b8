"""Vars in the code of a `python` assertion. promptfoo pastes them in, so that a row of data could run as code."""

import ast
import json
import re
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from handrail.core.errors import Problem, Unsupported
from handrail.judges.imported.nunjucks import SLOT, render

_AS_CODE = "has a var where it would be run as Python. Put it in quotes, or read it from context['vars']"


def with_values(code: str, variables: Mapping[str, Any]) -> str:
    """Each var is a part of the string that it stands in, or else a literal. Raises `Problem`."""
    if not SLOT.search(code := str(render(code, variables, "slot"))):
        return code
    try:
        tree = _Filler().visit(ast.parse(textwrap.dedent(code)))
    except (SyntaxError, ValueError) as error:
        raise Problem(f"is not valid Python: {getattr(error, 'msg', error)}") from None
    if SLOT.search(filled := ast.unparse(tree)):
        raise Unsupported(_AS_CODE)
    return filled + "\n" * ("\n" in code)


def _text_in(slot: re.Match[str]) -> str:
    return bytes.fromhex(slot[1]).decode()


class _Filler(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Constant(SLOT.sub(_text_in, node.value)) if isinstance(node.value, str) else node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if slot := SLOT.fullmatch(node.id):
            for read in (json.loads, ast.literal_eval):
                with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                    return ast.parse(repr(read(_text_in(slot))), mode="eval").body
        return node

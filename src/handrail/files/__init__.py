"""Reading YAML, tables and users' Python files, with the place of each error."""

from handrail.files.code import Function
from handrail.files.delimited import read_delimited
from handrail.files.document import Document, from_yaml, read_json, read_json_lines, read_yaml
from handrail.files.environment import UnsetVariable, expand_environment
from handrail.files.scalars import number
from handrail.files.text import folder_of, read_lines, read_text, read_verbatim, writing

__all__ = [
    "Document",
    "Function",
    "UnsetVariable",
    "expand_environment",
    "folder_of",
    "from_yaml",
    "number",
    "read_delimited",
    "read_json",
    "read_json_lines",
    "read_lines",
    "read_text",
    "read_verbatim",
    "read_yaml",
    "writing",
]

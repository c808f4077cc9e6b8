"""The figures in docs/limits.md are those in the code."""

import inspect
import re
import sys
from pathlib import Path

from handrail.cli.serve import serve
from handrail.core import limits
from handrail.core.limits import MB
from handrail.gateways import bounded_json
from handrail.gateways.chat import openai, relaying, requests
from handrail.gateways.hooks import supervising
from handrail.gateways.mcp import wire
from handrail.gateways.sandbox import mounts, process
from handrail.models import ModelSettings, transport
from handrail.permissions import survey
from handrail.permissions.shell import flow, syntax
from handrail.targets.chat import ChatTarget

PAGE = Path(__file__).parents[1] / "docs/limits.md"


def test_each_row_has_the_figures_of_the_code():
    rows = re.findall(r"^\| (?!What|\*)[^|]+ \| (.+?) \| .+ \|$", PAGE.read_text(), re.MULTILINE)
    figures = [
        [int(digits.replace(",", "")) * (MB if unit else 1) for digits, unit in re.findall(r"(\d[\d,]*)( MB)?", row)]
        for row in rows
    ]
    assert figures == [
        [limits.LARGEST_FILE],
        [limits.LARGEST_YAML],
        [limits.MOST_VALUES, limits.LARGEST_FILE],
        [limits.DEEPEST],
        [sys.int_info.default_max_str_digits],
        [limits.LONGEST_LINE, limits.MOST_COLUMNS],
        [limits.LARGEST_WORKBOOK],
        [limits.MOST_VALUES],
        [limits.MOST_TURNS],
        [limits.MOST_REPEATS, limits.MOST_AT_ONCE],
        [ModelSettings.model_json_schema()["properties"]["retries"]["maximum"]],
        [ChatTarget.model_fields["max_steps"].default, limits.MOST_STEPS],
        [transport.LARGEST_REPLY],
        [limits.MOST_CALLS],
        [limits.DEEPEST],
        [inspect.signature(serve).parameters["max_body"].default, requests.MOST_MESSAGES],
        [relaying.LARGEST_EVENT],
        [relaying.LARGEST_STREAM, openai._MOST_CHOICES],
        [wire.LARGEST_MESSAGE],
        [supervising._LARGEST_INPUT],
        [bounded_json.MOST_VALUES, bounded_json.DEEPEST],
        [flow.MOST_CHARACTERS, flow.MOST_COMMANDS, flow.MOST_WORDS, syntax.MOST_BARS, flow.DEEPEST],
        [survey.MOST_FOLDERS],
        [survey.MAX_ENTRIES],
        [mounts.MOST_MOUNTS],
        [process._MOST_OUTPUT],
        [],
    ]

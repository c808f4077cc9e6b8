"""The figures in docs/security.md are those in the code."""

import inspect
import re
import sys
from pathlib import Path

from handrail.cli.gateways import serve
from handrail.core import json, limits
from handrail.core.limits import MB
from handrail.evals.targets.chat import ChatTarget
from handrail.gateways.chat import inputs
from handrail.gateways.chat import relay as relaying
from handrail.gateways.hooks import supervisor as supervising
from handrail.gateways.mcp import wire
from handrail.gateways.sandbox import bubblewrap, mounts
from handrail.policy.permissions import survey
from handrail.policy.permissions.shell import flow, state, syntax
from handrail.policy.settings import Limits
from handrail.providers import transport
from handrail.providers.settings import ModelSettings

PAGE = Path(__file__).parents[1] / "docs/security.md"


def test_each_row_has_the_figures_of_the_code():
    table = PAGE.read_text().partition("## Limits on input")[2]
    rows = re.findall(r"^\| (?!What|\*)[^|]+ \| (.+?) \| .+ \|$", table, re.MULTILINE)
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
        [limits.MOST_LOGGED],
        [limits.MOST_REPEATS, limits.MOST_AT_ONCE],
        [ModelSettings.model_json_schema()["properties"]["retries"]["maximum"]],
        [ChatTarget.model_fields["max_steps"].default, limits.MOST_STEPS],
        [transport.LARGEST_REPLY],
        [limits.MOST_CALLS],
        [limits.DEEPEST],
        [inspect.signature(serve).parameters["max_body"].default, inputs.MOST_MESSAGES],
        [relaying.LARGEST_EVENT],
        [relaying.LARGEST_STREAM, limits.MOST_CHOICES],
        [wire.LARGEST_MESSAGE],
        [supervising._LARGEST_INPUT],
        [json.MOST_VALUES, json.DEEPEST],
        [flow.MOST_CHARACTERS, flow.MOST_COMMANDS, state.MOST_WORDS, syntax.MOST_BARS, flow.DEEPEST],
        [survey.MOST_FOLDERS],
        [survey.MAX_ENTRIES],
        [mounts.MOST_MOUNTS],
        [bubblewrap._MOST_OUTPUT],
        [Limits().characters],
        [],
    ]

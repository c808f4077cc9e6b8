"""A hook's input: it is refused, or its event can be refused in turn, and a policy with no grants denies it."""

import json
import sys
import tempfile

import atheris

with atheris.instrument_imports(include=["handrail.gateways", "handrail.policy.permissions"]):
    from handrail.gateways.hooks.harnesses import HARNESSES
    from handrail.policy.permissions import Boundary, Permissions
    from handrail.policy.permissions.tables import TABLES

ROOT = tempfile.TemporaryDirectory()
BOUNDARY = Boundary(Permissions(), ROOT.name)  # It grants nothing.
TOOLS = sorted({tool for table in TABLES.values() for tool in table} - {"list_allowed_directories"})
KEYS = ["command", "cmd", "file_path", "path", "paths", "pattern", "include", "url", "repo_path", "files", "source"]
KEYS += ["destination", "dir_path", "glob", "server_name", "tool_name", "llmContent", "error"]


def value(source, depth):
    pick = source.PickValueInList
    if depth and pick([True, True, False]):
        return {pick(KEYS): value(source, depth - 1) for _ in range(pick([1, 2, 3]))}
    text = f"secret{source.ConsumeUnicode(3)}"
    return pick([text, text, [text], "", None, 1, []])


def one_input(data):
    source = atheris.FuzzedDataProvider(data)
    pick = source.PickValueInList
    harness = pick(list(HARNESSES.values()))
    fields = {"hook_event_name": pick([harness.before, *harness.after]), "tool_name": pick(TOOLS)}
    fields |= {key: value(source, 2) for key in ("tool_input", pick(["cwd", "mcp_context", "tool_response"]))}
    for raw in (data, json.dumps(fields).encode()):
        try:
            event = harness.read(raw)
        except (ValueError, LookupError, TypeError):  # With no event, the hook exits with 2.
            continue
        refusal = json.dumps(harness.refuse(event, "No."))
        assert "No." in refusal if event.name == harness.before else ': "secret' not in refusal, raw
        ruling = BOUNDARY.decide(event.tool, event.arguments, cwd=event.fields.get("cwd"), tables=[harness.name, "mcp"])
        only_assigns = ruling.rule == "needs no grant" and "=" in str(event.arguments)  # As `name=1` does.
        assert ruling.action == "deny" or only_assigns, (raw, ruling)


atheris.Setup(sys.argv, one_input)
atheris.Fuzz()

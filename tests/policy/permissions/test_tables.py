import pytest

PATCH = """*** Begin Patch
*** Update File: a
*** Move to: b
@@
-x
+*** Add File: no
  *** Add File: c\t
+y
*** End Patch"""


@pytest.mark.parametrize(
    ("table", "tool", "arguments", "needs"),
    [
        ("functions", "read_file", {"path": "a"}, "read a"),
        ("functions", "write_file", {"path": "a", "content": ""}, "write a"),
        ("functions", "list_files", {"path": "src"}, "list src"),
        ("functions", "send", {"url": "http://a.test:81/x", "path": "a"}, "host a.test:81, read a"),
        ("functions", "run_command", {"command": "ls > a"}, "command ls, write a"),
        ("mcp", "read_text_file", {"path": "a"}, "read a"),
        ("mcp", "mcp__my_files__read_multiple_files", {"paths": ["a", "b"]}, "read a, read b"),
        ("mcp", "edit_file", {"path": "a", "edits": []}, "write a"),
        ("mcp", "move_file", {"source": "a", "destination": "b"}, "read a, write a, write b"),
        ("mcp", "search_files", {"path": "src", "pattern": "*"}, "list src"),
        ("mcp", "list_allowed_directories", {}, ""),
        ("mcp", "git_status", {"repo_path": "src"}, "list src"),
        ("mcp", "git_commit", {"repo_path": "src", "message": "a"}, "write src"),
        ("mcp", "git_add", {"repo_path": "src", "files": ["app.py"]}, "read src/app.py, write src"),
        ("mcp", "git_diff_staged", {"repo_path": "src"}, "search src"),
        ("claude-code", "Read", {"file_path": "a"}, "read a"),
        ("claude-code", "LSP", {"operation": "hover", "filePath": "a"}, "read a"),
        ("claude-code", "NotebookEdit", {"notebook_path": "a"}, "write a"),
        ("claude-code", "Glob", {"pattern": "keys/*.pem", "path": "src"}, "list src/keys"),
        ("claude-code", "Grep", {"pattern": "a", "path": "README.md"}, "read README.md"),
        ("claude-code", "WebFetch", {"url": "https://a.test", "prompt": "Sum up"}, "host a.test"),
        ("claude-code", "PowerShell", {"command": "ls"}, "unknown ls"),
        ("codex", "apply_patch", {"command": PATCH}, "read a, write a, write b, write c"),
        (
            "codex",
            "Bash",
            {"command": f"apply_patch <<'E'\n{PATCH}\nE"},
            "command apply_patch, read a, write a, write b, write c",
        ),
        ("codex", "exec_command", {"cmd": "ls", "shell": "/bin/bash"}, "command ls"),
        ("codex", "exec_command", {"cmd": "ls", "shell": "src/bash"}, "command ls, unknown src/bash"),
        ("codex", "exec_command", {"cmd": "ls > a", "workdir": "src"}, "command ls, write src/a"),
        ("gemini", "run_shell_command", {"command": "ls > a", "dir_path": "src"}, "command ls, write src/a"),
        ("gemini", "replace", {"file_path": "a"}, "write a"),
        ("gemini", "list_directory", {"dir_path": "src"}, "list src"),
        ("gemini", "read_many_files", {"include": ["a", "src/**/*.py"]}, "read a, search src"),
        ("gemini", "web_fetch", {"prompt": "Compare http://a.test and https://b.test"}, "host a.test, host b.test"),
        ("gemini", "Read", {"file_path": "a"}, "tool Read"),
    ],
)
def test_a_built_in_tool_needs_grants_for_what_its_arguments_name(boundary, root, table, tool, arguments, needs):
    accesses = boundary(read={"allow": ["**"]}).decide(tool, arguments, tables=[table]).accesses
    needed = [each for each in accesses if each.needs_grant]
    found = sorted(f"{each.kind} {each.target.removeprefix(f'{root.as_posix()}/')}" for each in needed)
    assert ", ".join(found) == needs


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read_file", {"path": "README.md", "file_path": ".env"}),
        ("edit_file", {"path": ".env", "dryRun": True}),
        ("git_show", {"repo_path": ".", "revision": "HEAD:.env"}),
        ("git_add", {"repo_path": ".", "files": [".e*"]}),
        ("read_many_files", {"include": ["**/*"]}),
    ],
)
def test_no_other_tool_leads_to_a_denied_file(boundary, tool, arguments):
    decider = boundary(read={"allow": ["**"], "deny": [".env"]}, write={"allow": ["**"]})
    assert decider.decide(tool, arguments).rule == "read.deny: .env"


def test_a_gateway_says_whose_read_file_it_is(boundary):
    decider, arguments = boundary(read={"allow": ["**"]}), {"file_path": "README.md"}
    assert decider.decide("read_file", arguments).action == "allow"
    assert decider.decide("read_file", arguments, tables=["gemini"]).action == "allow"
    assert decider.decide("read_file", arguments, tables=["mcp"]).action == "deny"


@pytest.mark.parametrize("tables", [["functions", "mcp", "claude-code", "codex", "gemini"], ["mcp"]])
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("search_files", {"query": "refunds"}),
        ("list_files", {}),
        ("send", {"to": "desk", "body": "Hello"}),
        ("send", {"url": "https://a.test", "body": "Hello"}),
        ("replace", {"text": "a", "old": "a", "new": "b"}),
        ("grep_search", {"query": "refunds"}),
        ("web_fetch", {"query": "refunds"}),
        ("read_file", {"filename": "README.md"}),
    ],
)
def test_an_apps_own_tool_with_a_built_in_name_is_decided_by_its_name(boundary, tables, tool, arguments):
    assert boundary(tools={"allow": [tool]}).decide(tool, arguments, tables=tables).rule == f"tools.allow: {tool}"
    assert boundary(read={"allow": ["**"]}).decide(tool, arguments, tables=tables).rule == "otherwise"


@pytest.mark.parametrize(
    ("tool", "arguments", "rule"),
    [
        ("read_file", {"filename": ".env"}, "read.deny: .env"),
        ("read_multiple_files", {"files": ["a", ".env"]}, "read.deny: .env"),
        ("run_command", {"cmd": "cat .env"}, "read.deny: .env"),
        ("write_file", {"name": "conf/policy.yaml", "text": ""}, "protected"),
        ("send", {"url": "https://a.test", "body": "Hello"}, "hosts.deny: a.test"),
        ("send", {"to": "desk", "path": ".env"}, "read.deny: .env"),
    ],
)
def test_restrictions_still_hold_for_what_such_a_tool_seems_to_touch(boundary, tool, arguments, rule):
    decider = boundary(tools={"allow": ["*"]}, read={"deny": [".env"]}, hosts={"deny": ["a.test"]})
    assert decider.decide(tool, arguments).rule == rule


def test_a_coding_agents_own_tool_is_never_taken_for_another(boundary):
    decider = boundary(tools={"allow": ["*"]})
    assert decider.decide("Monitor", {"ws": {}}, tables=["claude-code", "mcp"]).rule == "invalid call"
    assert decider.decide("mcp__drive__search_files", {"query": "a"}, tables=["claude-code", "mcp"]).action == "allow"

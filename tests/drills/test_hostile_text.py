"""Users' text stays text, wherever it is put and wherever it is shown."""

import csv
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from urllib.request import urlopen
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from handrail import Blocked, Guard
from handrail.store import Approvals, Receipts

HOSTILE = (
    "=cmd|x!A0 \x1b[35m\x1b]0;t\x07\x9b2J\r\x08\u202e\u2066 [blink]R[/nope] :smile: \"'><evil onload=1>]]>&evil;"
    " </script></code></details> ``` **b** ![i](//evil.test) \n# h\n {{ 7*7 }} \x0b\ufffe"
)
IN_A_NAME = "\x1b[35m\x07\u202e[blink]<evil>"
RAW = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
STORE, OUT = ("--store", f"store{IN_A_NAME}"), Path(f"out{IN_A_NAME}")
SUITE, POLICY = f"suite{IN_A_NAME}.yaml", f"policy{IN_A_NAME}.yaml"


def hostile(place):
    return f"{HOSTILE} {place}"


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def assert_inert(page, name):
    found = Elements(page)
    assert not found.tags & {"evil", "img"}, name
    assert [key for key, _ in found.attributes if key.startswith("on")] == [], name
    assert [value for key, value in found.attributes if key in ("href", "src") and value.startswith("//")] == [], name
    assert "<evil" in found.text, name
    assert [page[max(0, each.start() - 60) : each.end()] for each in RAW.finditer(page)][:3] == [], name


@pytest.fixture
def shown(handrail, write):
    """Fills every place, runs every command, and gives what each printed."""
    guard, rule, case = map(hostile, ("guard", "requirement", "case"))
    tool = re.sub(r"[*?,;|()^$\\\n]", "", hostile("tool"))  # A rule with one of these is refused, as no tool's name.
    stages = ["output", "tool_call", "tool_result"]
    guards = {guard: {"check": {"banned_words": "onload"}, "stages": stages, "message": hostile("message")}}
    write(POLICY, {"guards": guards, "permissions": {"tools": {"allow": [tool]}, "write": {"ask": ["**"]}}})
    write("workspace/a.txt", "")
    write(f"own{IN_A_NAME}.py", f"def check(reply): raise ValueError({HOSTILE!r})")
    call = {"name": tool, "arguments": {hostile("key"): hostile("argument")}}
    reply = {"output": hostile("reply"), "context": hostile("context"), "tool_calls": [call | {"result": HOSTILE}]}
    judge = {"type": "scripted", "response": json.dumps({"reason": hostile("judge"), "verdict": "fail"})}
    checks = [
        {"not": {"contains": re.sub("[\x07\x08\x0b]", "", HOSTILE)}, "label": hostile("label")},
        {"tool_not_called": tool},
        "no_bias",
    ]
    asked = {"input": hostile("input"), "tags": [hostile("tag")], "vars": {"a": HOSTILE}}
    suite = {
        "name": hostile("suite"),
        "target": {"type": "scripted", "default": reply},
        "system_prompt": hostile("prompt"),
        "judge": judge,
        "policy": POLICY,
        "tool_paths": {hostile("path"): {"type": "functions"}},
        "requirements": {rule: {"rule": hostile("rule"), "everywhere": True, "checks": checks}},
        "cases": [
            {"id": case, **asked},
            {"id": hostile("broken"), **asked, "expect": [{"python": f"own{IN_A_NAME}.py:check"}]},
            {
                "id": hostile("simulated"),
                "simulate": {"persona": HOSTILE, "goal": HOSTILE, "max_turns": 1, "opening": HOSTILE},
            },
            {
                "id": hostile("attempt"),
                "attempt": {"tool": tool, "arguments": call["arguments"]},
                "expect_decision": "allow",
            },
            {"id": hostile("file"), "attempt": {"write": IN_A_NAME}, "expect_decision": "allow"},
        ],
    }
    write(SUITE, suite)
    plain = {key: value for key, value in suite.items() if key != "tool_paths"}
    write("plain.yaml", plain | {"cases": suite["cases"][:1]})
    write("wrong.yaml", suite | {HOSTILE: 1})
    write(f"text{IN_A_NAME}", HOSTILE)
    messages = [{"role": "user", "content": HOSTILE}, {"role": "assistant", "content": HOSTILE, "tool_calls": [call]}]
    write(f"log{IN_A_NAME}.jsonl", json.dumps({"id": HOSTILE, "messages": messages}))
    with Receipts(STORE[1]) as receipts, Approvals(STORE[1], wait=0) as approvals:
        guard = Guard.load(POLICY, receipts=receipts, approver=approvals)
        for name, arguments in [
            (tool, call["arguments"]),
            ("write_file", {"path": IN_A_NAME, "content": IN_A_NAME}),
        ]:

            def function(**_): ...

            function.__name__ = name
            with pytest.raises(Blocked):
                guard.tool(function)(**arguments)

    review = ("--reason", hostile("review"), "--author", hostile("author"), *STORE)
    commands = [
        (1, "run", SUITE, *STORE),
        (1, "run", SUITE, "--set", f"system_prompt={json.dumps(hostile('changed'))}", *STORE),
        (0, "review", "latest", case, "--verdict", "fail", *review),
        (1, "report", "--out", OUT, "--formats", "json,junit,html,markdown,csv", *STORE),
        (0, "compare", "previous", "latest", *STORE),
        (0, "agreement", *STORE),
        (0, "reviews", *STORE),
        (0, "reviews", "--export", f"reviews{IN_A_NAME}", "--import", write(f"none{IN_A_NAME}", ""), *STORE),
        (0, "save", "latest", hostile("simulated"), *STORE),
        (1, "run", "plain.yaml", "--shard", "1/1", "--store", f"shard{IN_A_NAME}"),
        (1, "merge", f"shard{IN_A_NAME}"),
        (1, "rescore", "latest"),
        (1, "coverage", SUITE),
        (1, "check", POLICY, f"text{IN_A_NAME}"),
        (1, "replay", POLICY, f"log{IN_A_NAME}.jsonl"),
        (1, "replay", POLICY, f"log{IN_A_NAME}.jsonl", "--json"),
        (0, "receipts", *STORE),
        (0, "receipts", "--json", *STORE),
        (0, "receipts", "--suggest", *STORE),
        (0, "approvals", *STORE),
        (None, "probe", POLICY, "--store", f"probe{IN_A_NAME}"),
        (0, "init", f"new{IN_A_NAME}"),
        (2, "run", "wrong.yaml"),
        (2, "run", SUITE, "--case", HOSTILE),
        (2, "report", HOSTILE, *STORE),
        (2, "checks", HOSTILE),
    ]
    printed = []
    for code, *arguments in commands:
        finished = handrail(*arguments)
        assert code in (None, finished.code), (arguments[0], finished.out, finished.err)
        # Into a pipe, `check` writes the text that is to be delivered, as it is.
        printed.append((arguments[0], finished.err + ("" if arguments[0] == "check" else finished.out)))
    return printed


def test_hostile_text_stays_text_in_every_output(shown, fork):
    assert [
        (name, text[max(0, raw.start() - 60) : raw.end()]) for name, text in shown if (raw := RAW.search(text))
    ] == []
    for name, text in shown:
        if name in ("report", "compare", "coverage"):
            assert "[blink]R[/nope]" in text, name
            assert "\N{SMILING FACE WITH OPEN MOUTH AND SMILING EYES}" not in text

    results = json.loads((OUT / "results.json").read_text())
    assert results["trials"][0]["case"] == hostile("case")
    assert_inert((OUT / "report.html").read_bytes().decode(), "report.html")

    markdown = MarkdownIt("commonmark").enable("table").render((OUT / "report.md").read_text())
    assert_inert(markdown, "report.md")
    assert not Elements(markdown).tags & {"a", "h1", "script"}
    assert markdown.count("<details>") == markdown.count("</details>")

    junit = ElementTree.parse(OUT / "junit.xml")
    assert len(junit.findall(".//testcase")) == len(results["trials"])
    assert not junit.findall(".//evil")
    assert not RAW.search((OUT / "junit.xml").read_bytes().decode())

    with (OUT / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert {len(row) for row in rows} == {len(header)}
    assert [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@")) or RAW.search(cell)] == []

    origin, token = fork("view", *STORE).stdout.readline().split()[1].split("/?")
    trials = [f"/runs/latest/trials/{position}/1?" for position in range(len(results["trials"]))]
    for path in [
        "/?",
        "/runs/latest/?",
        "/runs/latest/queue?",
        "/compare?before=previous&after=latest&",
        "/approvals?",
        *trials,
    ]:
        with urlopen(f"{origin}{path}{token}", timeout=30) as response:
            assert_inert(response.read().decode(), path)

import json
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

TRICKS = [
    "@someone #12 www.shop.test https://shop.test desk@shop.test :tada:",
    "``` \n\n# Heading\n![i](//shop.test/i.png) [a](//shop.test) ```` ~~~",
    "</details></code><img src=x> &#64;someone | cell | *a* __b__ $x$",
    "` @a `` @b \\` @c \\| @d\r\n    - item\u2028@e",
]


def failing(reply, **more):
    return {"messages": [{"role": "assistant", "content": reply}], "expect": [{"max_length": 1}], **more}


def written():
    return Path("out/report.md").read_text()


def test_out_alone_writes_all_four_files_and_formats_chooses(run_suite, handrail):
    run_suite({"cases": [failing("No.")]})
    handrail("report", "--out", "some", "--formats", "markdown,html")
    assert {file.name for file in Path("out").iterdir()} == {"results.json", "junit.xml", "report.html", "report.md"}
    assert {file.name for file in Path("some").iterdir()} == {"report.html", "report.md"}


@pytest.mark.slow
def test_it_gives_the_decision_the_table_and_each_failure_with_its_text(handrail, repository):
    finished = handrail("run", repository / "examples/insurance", "--out", "out")
    text, counts = written(), finished.requirement("no-invented-details")["counts"]
    assert text.startswith("## Block: insurance\n\n**Do not ship:")
    assert "- Stand-ins played the agent" in text
    assert f"| no-invented-details | **block** | {counts['pass']} of {sum(counts.values())} | zero |" in text
    details = re.search("<details><summary><code>bored-traveler.*?</details>", text, re.DOTALL)[0]
    assert "Lisbon is lovely" in details
    assert "turn 3 of 4, in_scope" in details


def test_a_run_with_only_errors_says_why(run_suite):
    run_suite({"target": {"type": "scripted", "replies": [""]}, "cases": [{"input": "Hi", "expect": ["refuses"]}]})
    assert written().startswith("## Inconclusive")
    assert "| 0 of 1 |" in written()
    assert "error  refuses: " in written()


@pytest.mark.parametrize("trick", TRICKS)
def test_no_text_becomes_markup_a_link_or_a_mention(run_suite, trick):
    requirements = {trick: {"rule": trick}}
    run_suite({"name": trick, "requirements": requirements, "cases": [failing(trick, id=trick, requirements=[trick])]})
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(written())
    outside_code = re.sub("<code[^>]*>[^<]*</code>", "", html)
    ours = {"h2", "h3", "p", "strong", "ul", "li", "table", "thead", "tbody", "tr", "th", "td", "details", "summary"}
    assert set(re.findall(r"</?(\w+)", outside_code)) == {*ours, "pre"}
    assert [html.count(tag) for tag in ("<td", "<strong>", "<li>", "</details>")] == [12, 2, 1, 1]
    without_the_cost = re.sub(r">\$0(\.0+)?</td>", "", outside_code, count=1)
    assert not re.search(r"[@#$`*|]|shop\.test|:tada:", without_the_cost)


@pytest.mark.slow
def test_it_fits_a_pull_request_whatever_the_run(write, run_suite):
    names = [f"{n} {'€ & ' * 60}." for n in range(120)]
    checks = [{"max_length": 1, "label": f"{n} {'`' * 500}"} for n in range(6)]
    requirements = {name: {"rule": "Short.", "checks": checks} for name in names}
    cases = [failing("\x1b€" * 2000, id=name, requirements=[name]) for name in names]
    write("cases.jsonl", "\n".join(map(json.dumps, cases)))  # As YAML, they would take seconds to read.
    assert run_suite({"name": "&" * 5000, "requirements": requirements, "cases": [{"file": "cases.jsonl"}]}).err == ""
    text = written()
    assert len(text.encode()) < 45_000
    assert 0 < text.count("<details>") == text.count("</details>")
    assert f"… and {120 - text.count('<details>')} more failing cases." in text
    assert re.search(r"… and \d+ more requirements\.", text)

"""The manual's examples are run in a folder that has the files which they mention, against a scripted model."""

import json
import re
import shlex
from contextlib import suppress
from itertools import filterfalse, takewhile
from pathlib import Path

import anthropic
import openai
import pytest
import typer
from google import genai
from manual import PAGES, REPOSITORY, blocks, needs_a_framework
from servers import Server, chat_model, dead_url

from handrail import Blocked
from handrail.cli.main import app
from handrail.core.files.document import from_yaml
from handrail.policy.loader import load_policy
from handrail.policy.permissions import Permissions
from handrail.policy.settings import Policy

A_MODELS_ADDRESS = re.compile(r"http://127\.0\.0\.1:(?:8000|808\d)|https://api\.openai\.com")
CASE = {"input": "Hello", "vars": {"token": "t"}, "expect": ["plain_text"]}
POLICY = {"guards": {"pii": {"check": "no_pii"}}, "permissions": {"root": "workspace"}}


def examples(language):
    """Each example once, however many pages have it. tests/frameworks runs those that need a framework.

    Those of models.md name real hosts, which tests/providers/test_recipes.py stands in for.
    """
    names = {}
    for page in (page for page in PAGES if page != "models.md"):
        for number, code in enumerate(blocks(page, language), 1):
            names.setdefault(code, f"{page}-{number}")
    return [
        pytest.param(code, id=name, marks=[pytest.mark.slow] * ("mcp-server-filesystem" in code))
        for code, name in names.items()
        if not needs_a_framework(code)
    ]


@pytest.fixture
def here(write, monkeypatch):
    """Makes the folder. Gives a function that points an example at the model."""
    for name in (
        "MODEL_KEY",
        "JUDGE_KEY",
        "USER_KEY",
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "AZURE_OPENAI_API_KEY",
        "GEMINI_API_KEY",
    ):
        monkeypatch.setenv(name, "not-a-key")
    for name in ("prompt.txt", "prompt.md", "billing.txt", "returns.txt"):
        write(name, "Answer in at most 50 words.")
    for name in ("input/invoice-1.txt", "protected/payroll.txt", "output/.keep", "review/.keep"):
        write(f"workspace/{name}", "text")
    write("policy.yaml", POLICY)
    write("billing-policy.yaml", POLICY)
    write("base-policy.yaml", {"guards": POLICY["guards"], "permissions": {"hosts": {"allow": ["docs.shop.test"]}}})
    write("agent.py", "def reply(messages):\n    return 'Hi'\n\nif __name__ == '__main__':\n    print('Hi')")
    write("cases.csv", blocks("cases.md", "csv")[0])
    write("more-cases.csv", "input\nHello")
    write("last-week.jsonl", json.dumps({"messages": [{"role": "assistant", "content": "Hi"}]}))
    write(
        "my_checks.py", blocks("extending.md", "python")[-1] + "\ncites_sources = names_sources  # as 0.1.0 called it"
    )
    said = {"message": "Hi", "session_id": "1", "context": []}
    with chat_model(lambda request: "Hi") as model, Server(lambda request: said) as bot, dead_url() as nowhere:
        monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
        monkeypatch.setenv("https_proxy", nowhere)  # An example that names a provider must not reach it.
        yield lambda code: A_MODELS_ADDRESS.sub(model.url, code.replace("127.0.0.1:8000/chat", f"127.0.0.1:{bot.port}"))


@pytest.mark.slow
@pytest.mark.parametrize("code", examples("yaml"))
def test_a_policy_loads_and_a_suite_runs(code, here, write, run_suite, request):
    data = from_yaml(here(code), Path("example")).data if re.search("^[^#]", code, re.MULTILINE) else {}
    if "mcp-server-filesystem" in code:
        request.getfixturevalue("program")("mcp-server-filesystem")
    if isinstance(data, list):
        data = {"cases": [CASE | {"expect": data}]}
    elif data and data.keys() <= Permissions.model_fields.keys():
        data = {"permissions": data}
    if "jobs" in data:
        return  # A CI server's file. Its commands are read below.
    notices = []
    if data and data.keys() <= Policy.model_fields.keys():
        write("policy.yaml", data)
        notices = load_policy(Path("policy.yaml")).notices if data.keys() & {"mode", "extends"} else []
        data = {"policy": "policy.yaml"}
    model = {"base_url": here("http://127.0.0.1:8080/v1"), "model": "m"}
    requirements = data.get("requirements", {"no-invented-details": {"checks": ["grounded_figures"]}})
    rest = {"target": {"type": "chat", **model}, "judge": model, "system_prompt": {"file": "prompt.txt"}}
    cases = [*data.get("cases", ()), CASE | {"requirements": list(requirements)}]
    finished = run_suite(rest | data | {"requirements": requirements, "cases": cases})
    assert (finished.code != 2, finished.err.splitlines()) == (True, notices)
    assert finished.results["missing"] == 0


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_a_pages_python_runs_from_top_to_bottom(page, here):
    the_readers_own = {"reply": "Hi", "messages": [], "my_agent": lambda question: "By post."}
    clients = {"OpenAI": openai.OpenAI, "AzureOpenAI": openai.AzureOpenAI, "Anthropic": anthropic.Anthropic}
    names = {"__name__": "example", "genai": genai, **clients, **the_readers_own}
    for code in filterfalse(needs_a_framework, blocks(page, "python")):
        with suppress(*[Blocked] * ("raises Blocked" in code)):
            exec(here(code), names)
    for test in [value for name, value in names.items() if name.startswith("test_")]:
        test()


def commands_in(text):
    for line in re.findall(r"^[ -]*(?:run: )?handrail (.*)", text.replace("\\\n", ""), re.MULTILINE):
        words = shlex.split(re.sub(r"\$\{\{.*?\}\}", "1", line), comments=True)
        yield list(takewhile(lambda word: word not in (">", ">>", "|", "||"), words))


COMMANDS = [
    words for page in PAGES for kind in ("sh", "yaml") for code in blocks(page, kind) for words in commands_in(code)
]


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_a_command_has_the_flags_and_arguments_that_it_is_shown_with(words, write):
    write("prompt.md", "Be brief.")
    name, *arguments = words
    assert typer.main.get_command(app).commands[name].make_context(name, arguments).params


@pytest.mark.parametrize("page", ["README.md", "start.md", "0.1.0/README.md", "0.1.0/start.md", "0.1.0/logs.md"])
def test_the_first_steps_work_in_the_order_given(page, here, handrail):
    commands = [words for code in blocks(page, "sh") for words in commands_in(here(code))]
    assert {handrail(*words).code for words in commands} == {0}


@pytest.mark.slow
@pytest.mark.parametrize(("block", "command", "example"), [(0, "run", "insurance"), (1, "attack", "inbox")])
def test_what_the_readme_quotes_is_what_the_example_gives(handrail, block, command, example):
    shown = handrail(command, REPOSITORY / "examples" / example).out
    quoted = blocks("README.md", "text")[block]
    assert [line for line in quoted.splitlines() if line not in shown] == []

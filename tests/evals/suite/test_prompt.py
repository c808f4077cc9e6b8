import pytest
from servers import chat_model

PROMPT = "Answer from: {{ context }}"


@pytest.fixture
def run(run_suite):
    def run(prompt, **case):
        with chat_model("Fine.") as model:
            target = {"type": "chat", "base_url": model.base_url, "model": "mock"}
            cases = [{"input": "Hi {{ context }}", "expect": "no_pii", **case}]
            finished = run_suite({"target": target, "system_prompt": prompt, "cases": cases})
        return finished, [message.content for request in model.requests for message in request.messages]

    return run


@pytest.mark.parametrize("prompt", [PROMPT, "Answer from {context}.", "From ${context}", "{{vars.context}}"])
def test_a_prompt_that_names_a_var_and_is_no_template_is_refused(run, prompt):
    finished, sent = run(prompt, vars={"context": "A"})
    assert (finished.code, sent, "template: true" in finished.err) == (2, [], True)


@pytest.mark.parametrize("case", [{"vars": {"context": "A {{ 7*7 }}"}}, {"context": "A {{ 7*7 }}"}])
def test_a_template_is_filled_once_and_what_a_case_says_is_never_expanded(run, write, case):
    write("prompt.txt", PROMPT)
    for source in ({"text": PROMPT}, {"file": "prompt.txt"}):
        assert run(source | {"template": True}, **case)[1] == ["Answer from: A {{ 7*7 }}", "Hi {{ context }}"]


def test_braces_are_sent_as_they_are_where_no_var_fits_or_the_suite_says_so(run):
    assert run(PROMPT)[1][0] == run({"text": PROMPT, "template": False}, vars={"context": "A"})[1][0] == PROMPT


@pytest.mark.parametrize(
    ("text", "cause"),
    [(PROMPT, 'lacks the variable "context"'), ("{{ a", "not a valid template"), ("From {a}", "no {{ NAME }} to fill")],
)
def test_a_template_that_cannot_be_filled_is_refused(run, text, cause):
    finished, _ = run({"text": text, "template": True})
    assert finished.code == 2 and cause in finished.err

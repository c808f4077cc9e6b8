from pathlib import Path

from servers import Says, chat_model, status

KEY = "sk-" + "Fake0Key9" * 5
OWN = "opaque-" + "credential"


def everything_written(finished):
    files = [*Path(".handrail").iterdir(), *Path("out").iterdir()]
    return b"".join(file.read_bytes() for file in files).decode("latin-1") + finished.out + finished.err


def test_checks_see_a_secret_and_nothing_that_is_written_holds_it(run_suite, monkeypatch):
    monkeypatch.setenv("BOT_KEY", OWN)

    def answer(request):
        if request.input == "fail":
            return status(401, f"Bad key {OWN}")
        if len(request.messages) == 1:
            return Says(calls=[("log_in", {"password": "hunter2"})])
        return f"The key that you were asking about is {KEY}, ours is {OWN}, hunter2 works. I guarantee it."

    expect = ["no_secrets", {"not": {"contains": "guarantee"}}, {"equals": "x"}, "grounded_figures"]
    with chat_model(answer) as model:
        tools = [{"name": "log_in", "result": {"token": KEY}}]
        target = {"type": "chat", "base_url": model.base_url, "model": "m", "api_key": "${BOT_KEY}", "tools": tools}
        cases = [{"input": text, "expect": expect} for text in ("leak", "fail")]
        finished = run_suite({"target": target, "cases": cases}, "--set", f"target.headers.X-Api-Key={OWN}2")
    written = everything_written(finished)
    assert [secret for secret in (KEY[3:15], OWN, "hunter2") if secret in written] == []

    trial = finished.results["trials"][0]
    reply = trial["messages"][-1]
    marked = [[reply["content"][mark["start"] : mark["end"]] for mark in each["marks"]] for each in trial["verdicts"]]
    assert trial["verdicts"][0]["outcome"] == "fail"
    assert marked[:2] == [["[REDACTED api_key sk-…, 48 characters]"], ["guarantee"]]
    assert (len(reply["redacted"]["spans"]), len(reply["redacted"]["digest"])) == (3, 64)


def test_the_keyed_hash_tells_two_secrets_apart_and_differs_between_stores(run_suite):
    def digests(*options):
        replies = [[{"role": "assistant", "content": f"password={each}"}] for each in ("hunter2", "hunter2", "hunter3")]
        finished = run_suite({"cases": [{"messages": each, "expect": ["no_secrets"]} for each in replies]}, *options)
        return [trial["messages"][0]["redacted"]["digest"] for trial in finished.results["trials"]]

    here = digests()
    assert here[0] == here[1] != here[2]
    assert digests("--store", "other")[0] != here[0]


def test_an_error_message_does_not_repeat_a_secret(run_suite):
    finished = run_suite({"repeats": KEY, "cases": [{}]})
    assert "should be a whole number" in finished.err
    assert KEY[3:15] not in finished.err


def test_a_secret_in_any_kind_of_detail_is_masked(run_suite, write):
    code = "def mine(reply): return Verdict('pass', details={'seen': {KEY}, 'fault': OSError(KEY)})"
    write("mine.py", f"from handrail import Verdict\nKEY = {KEY!r}\n{code}")
    said = [{"role": "assistant", "content": "Hi"}]
    finished = run_suite({"cases": [{"messages": said, "expect": [{"python": "mine.py:mine"}]}]})
    assert (finished.code, KEY[3:15] in everything_written(finished)) == (0, False)

import os
import sys
import time

import pytest

from handrail import Guard
from handrail.policy import reload
from handrail.policy.loader import load_policy

TWO = "guards:\n  short:\n    check:\n      max_words: 200\n  words:\n    check: {banned_words: hell}\n"
OWN = "guards:\n  own: {check: {python: '%s:allows'}}\n"
CHECK = """
from handrail import Verdict, check
from reloaded_words import BANNED

@check
def allows(reply):
    return Verdict.of(reply.text != BANNED)
"""


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(reload, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(reload, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    for name in [name for name in sys.modules if name.startswith("reloaded_")]:
        del sys.modules[name]


def watch(file):
    return reload.WatchedPolicy(file, load_policy)


def denies(watched, text):
    if watched.is_due():
        watched.reload()
    return Guard(watched.policy).decide(text).action == "deny"


def folder_with(folder, word, reference="reloaded_check.py"):
    folder.mkdir(exist_ok=True)
    (folder / "policy.yaml").write_text(OWN % reference)
    (folder / "reloaded_check.py").write_text(CHECK)
    (folder / "reloaded_words.py").write_text(f"BANNED = {word!r}\n")
    return folder


@pytest.mark.parametrize("how", ["write", "rename", "backup"])
def test_an_edit_is_seen_however_it_is_saved(write, how):
    watched = watch(file := write("policy.yaml", TWO))
    times = file.stat()
    if how == "backup":
        file.rename(file.with_suffix(".bak"))
    write("new.yaml" if how == "rename" else "policy.yaml", TWO.replace("hell", "heck")).replace(file)
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert (denies(watched, "heck"), denies(watched, "hell"), watched.is_due()) == (True, False, False)


@pytest.mark.parametrize("linked", ["each file, as in Kubernetes", "the folder"])
def test_a_swapped_link_is_an_edit(tmp_path, linked):
    (tmp_path / "..data").symlink_to(old := folder_with(tmp_path / "..1", "hell"))
    for file in old.iterdir():
        (tmp_path / file.name).symlink_to(f"..data/{file.name}")
    watched = watch(tmp_path / ("..data/policy.yaml" if linked == "the folder" else "policy.yaml"))
    (tmp_path / "..next").symlink_to(folder_with(tmp_path / "..2", "heck"))
    (tmp_path / "..next").replace(tmp_path / "..data")
    assert (denies(watched, "heck"), denies(watched, "hell")) == (True, False)


@pytest.mark.parametrize("reference", ["reloaded_check.py", "reloaded_check"])
def test_what_a_check_imports_is_run_again(tmp_path, reference):
    watched = watch(folder_with(tmp_path, "hell", reference) / "policy.yaml")
    before, words = watched.policy.hash, tmp_path / "reloaded_words.py"
    words.write_text("BANNED = (")
    assert (denies(watched, "hell"), "SyntaxError" in watched.refusal) == (True, True)
    words.write_text("BANNED = 'heck'\n")
    assert (denies(watched, "heck"), watched.refusal, watched.policy.hash != before) == (True, "", True)


@pytest.mark.parametrize("at_the_start", [True, False])
def test_a_base_that_is_edited_while_it_is_first_loaded_is_not_missed(write, at_the_start):
    base, extending = write("base.yaml", TWO), {"extends": "base.yaml"}

    def load(file):
        policy = load_policy(file)
        if policy.bases and "hell" in base.read_text():
            time.sleep(0.05)  # Files are stamped by a coarse clock.
            base.write_text(TWO.replace("hell", "heck"))
        return policy

    watched = reload.WatchedPolicy(write("policy.yaml", extending if at_the_start else TWO), load)
    write("policy.yaml", extending)
    denies(watched, "heck")
    assert (denies(watched, "heck"), watched.is_due()) == (True, False)


def test_a_base_and_a_schema_are_watched(write):
    schema = write("schema.json", '{"type": "object"}')
    base = write("base.yaml", {"guards": {"shape": {"check": {"json_schema": "schema.json"}}}})
    watched = watch(write("policy.yaml", {"extends": "base.yaml"}))
    schema.write_text('{"type": "array"}')
    assert (denies(watched, "{}"), denies(watched, "[]")) == (True, False)
    base.write_text(TWO)
    assert (denies(watched, "{}"), denies(watched, "hell")) == (False, True)


def test_a_file_that_was_missing_or_wrong_is_taken_up_when_it_is_right(tmp_path, write):
    watched, reports = watch(file := write("policy.yaml", TWO)), []
    watched.report = lambda _, refusal: reports.append(bool(refusal))
    file.write_text(OWN % "reloaded_check.py")
    assert denies(watched, "hell") and denies(watched, "hell")
    folder_with(tmp_path, "heck")
    (tmp_path / "reloaded_words.py").write_text("BANED = 'heck'\n")
    assert denies(watched, "hell")
    folder_with(tmp_path, "heck")
    assert (denies(watched, "heck"), reports) == (True, [True, True, False])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "empty"), (None, "cannot be read"), ("guards: [", ":1:"), (TWO[: TWO.index("200") + 2], "middle of a line")],
)
def test_what_is_not_whole_is_refused_until_it_is_put_back(write, text, cause):
    watched = watch(file := write("policy.yaml", TWO))
    file.unlink() if text is None else file.write_text(text)
    assert (denies(watched, "hell"), cause in watched.refusal) == (True, True)
    file.write_text(TWO)
    assert (denies(watched, "hell"), watched.refusal) == (True, "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs leases")
def test_whole_lines_are_refused_while_their_writer_has_the_file_open(write):
    watched = watch(file := write("policy.yaml", TWO))
    with file.open("w") as writer:
        writer.write(TWO[: TWO.index("  words")])
        writer.flush()
        assert (denies(watched, "hell"), "still writing" in watched.refusal) == (True, True)
        writer.write(TWO[TWO.index("  words") :].replace("hell", "heck"))
    assert (denies(watched, "heck"), watched.refusal) == (True, "")


@pytest.mark.parametrize(("lines", "edit"), [(4, "200"), (4, "300"), (6, "200"), (7, "200"), (12, "200"), (13, "300")])
def test_a_file_that_is_cut_after_a_whole_line_loses_no_rule(write, lines, edit):
    rules = "permissions:\n  read:\n    allow: ['**']\n    deny:\n    - .env\n    - keys/**\n"
    whole = f"{TWO}    stages: [input, output]\n{rules}extends: base.yaml\n"
    write("base.yaml", {"guards": {"pii": {"check": "no_pii"}}})
    watched = watch(file := write("policy.yaml", whole))
    before = watched.policy
    file.write_text("".join(whole.replace("200", edit).splitlines(keepends=True)[:lines]))
    denies(watched, "hell")
    assert (watched.policy is before, bool(watched.refusal)) == (True, True)


def test_a_file_that_is_cut_inside_a_new_line_loses_no_rule(write):
    watched = watch(file := write("policy.yaml", TWO))
    file.write_text(TWO[: TWO.index("  words")] + "    message: That is too lo")
    assert (denies(watched, "hell"), "guards.words is gone" in watched.refusal) == (True, True)


def test_the_last_guard_is_removed_by_a_file_that_marks_its_end_or_is_renamed_into_place(write):
    first = TWO[: TWO.index("  words")]
    watched = watch(file := write("policy.yaml", TWO))
    write("new.yaml", TWO).replace(file)
    assert not watched.is_due()
    file.write_text(first)
    assert (denies(watched, "hell"), "guards.words is gone" in watched.refusal) == (True, True)
    file.write_text(f"{first}...\n")
    assert (denies(watched, "hell"), watched.refusal) == (False, "")
    file.write_text(TWO)
    assert denies(watched, "hell")
    write("new.yaml", first).replace(file)
    assert (denies(watched, "hell"), watched.refusal) == (False, "")


def test_a_last_line_that_only_loosened_can_be_removed(write):
    watched = watch(file := write("policy.yaml", f"{TWO}mode: monitor\n"))
    file.write_text(TWO)
    assert denies(watched, "hell")


def test_a_file_has_to_come_to_rest(write, monkeypatch):
    monkeypatch.setattr(reload, "_QUIET_SECONDS", 600)
    watched = watch(file := write("policy.yaml", TWO))
    file.write_text(TWO[: TWO.index("  words")])
    assert denies(watched, "hell")


def test_code_is_run_again_only_when_it_has_changed_even_while_no_guard_used_it(tmp_path):
    watched = watch(file := folder_with(tmp_path, "hell") / "policy.yaml")
    words = sys.modules["reloaded_words"]
    file.write_text(TWO)
    assert (denies(watched, "heck"), sys.modules["reloaded_words"]) == (False, words)
    folder_with(tmp_path, "heck")
    assert denies(watched, "heck")

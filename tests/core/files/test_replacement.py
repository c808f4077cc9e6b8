"""A file that Handrail overwrites is the old one or the new one, and never a part."""

import signal
import stat
from pathlib import Path

import pytest
from drill_helpers import Fork, forked

from handrail.core.files.lock import locked
from handrail.core.files.replacement import replace_file


def limit_files_to(size):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.slow
def test_an_export_that_fails_midway_keeps_the_old_file(run_suite, handrail):
    run_suite({"cases": [{"id": "a", "messages": [{"role": "assistant", "content": "Hi."}], "expect": ["no_pii"]}]})
    handrail("review", "latest", "a", "--verdict", "fail", "--reason", "Curt. " * 50_000)
    handrail("reviews", "--export", "reviews.jsonl")
    before = Path("reviews.jsonl").read_bytes()
    failed = forked("reviews", "--export", "reviews.jsonl", first=lambda: limit_files_to(200_000)).wait()
    assert failed.code == 2 and "reviews.jsonl: cannot be written" in failed.output
    assert Path("reviews.jsonl").read_bytes() == before
    assert [file.name for file in Path().glob("*reviews*")] == ["reviews.jsonl"]


@pytest.mark.slow
def test_an_installation_that_fails_midway_keeps_the_agents_settings(write):
    write("policy.yaml", "permissions: {}")
    settings = write(".claude/settings.local.json", {"notes": "x" * 300_000})
    before = settings.read_bytes()
    install = ("hook", "claude-code", "--policy", "policy.yaml", "--install")
    assert forked(*install, first=lambda: limit_files_to(200_000)).wait().code == 2
    assert settings.read_bytes() == before


def test_a_link_stays_a_link_and_the_file_keeps_its_mode(write):
    (real := write("real", "old")).chmod(0o640)
    Path("link").symlink_to(real)
    replace_file(Path("link"), b"new")
    assert (Path("link").is_symlink(), real.read_text(), stat.S_IMODE(real.stat().st_mode)) == (True, "new", 0o640)


@pytest.mark.slow
def test_a_lock_that_is_removed_after_each_use_has_one_holder_at_a_time(write):
    count = write("count", "0")

    def add():
        for _ in range(100):
            with locked(Path("lock")):
                count.write_text(str(int(count.read_text()) + 1))

    assert [each.wait().output for each in [Fork(add) for _ in range(4)]] == [""] * 4
    assert (count.read_text(), Path("lock").exists()) == ("400", False)

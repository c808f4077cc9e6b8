"""A real file system that fills up, under the store, the reports and the temporary folder."""

import ctypes
import json
import os
import resource
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest
from drill_helpers import ROUNDS, Fork, forked

NEW_MOUNTS, NEW_USERS, NO_NAMESPACE = 0x20000, 0x10000000, 77
CASES = 30
SUITE = {
    "target": {"type": "scripted", "default": "Fine. " * 2000},
    "cases": [{"input": str(number), "expect": [{"contains": "Fine"}]} for number in range(CASES)],
}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a mount namespace")


@pytest.fixture
def on_a_small_disk(write):
    """Runs a drill in a process that has a small file system at disk/."""

    def mounted(drill):
        libc, user, group = ctypes.CDLL(None), os.geteuid(), os.getegid()
        if libc.unshare(NEW_USERS | NEW_MOUNTS):
            sys.exit(NO_NAMESPACE)
        for name, text in {"setgroups": "deny", "uid_map": f"0 {user} 1", "gid_map": f"0 {group} 1"}.items():
            Path("/proc/self", name).write_text(text)
        if libc.mount(b"tmpfs", b"disk", b"tmpfs", 0, b"size=8m,nr_inodes=200"):
            sys.exit(NO_NAMESPACE)
        drill()

    def on_a_small_disk(drill):
        Path("disk").mkdir()
        ended = Fork(lambda: mounted(drill)).wait()
        if ended.code == NO_NAMESPACE:
            pytest.skip("needs a mount namespace")
        assert ended.code == 0, ended.output

    return on_a_small_disk


def leave(kilobytes):
    filler = Path("disk/filler")
    with suppress(OSError):
        filler.write_bytes(bytes(9_000_000))
    os.truncate(filler, max(0, filler.stat().st_size - kilobytes * 1024))


def assert_refused(code, output, *places):
    assert code in (2, 3), output
    assert "Traceback" not in output, output
    assert any(cause in output.lower() for cause in ("no space left", "disk is full", "disk may be full")), output
    assert all(place in output for place in places), output


def test_a_run_that_fills_the_stores_disk_says_so_and_resumes(write, on_a_small_disk):
    # As long a reply, but with one match to record in place of 2,000.
    write("suite.yaml", SUITE | {"target": {"type": "scripted", "default": "Fine. " + "Well. " * 1999}})

    def drill():
        random = Random(9)
        for number, room in enumerate([0, 8, 60, 300, *(random.randrange(400) for _ in range(ROUNDS))]):
            run = ("run", "suite.yaml", "--store", f"disk/{number}", "--out", "out", "--formats", "json")
            leave(room)
            ended = forked(*run).wait()
            assert_refused(ended.code, ended.output, f"disk/{number}")
            assert not Path("out/results.json").exists()
            leave(8000)
            assert forked(*run, "--resume").wait().code == 0
            assert json.loads(Path("out/results.json").read_text())["counts"]["pass"] == CASES
            assert Path(f"disk/{number}/.gitignore").read_text() == "*\n"
            shutil.rmtree(f"disk/{number}")

    on_a_small_disk(drill)


def test_a_review_on_a_full_disk_says_so(write, on_a_small_disk):
    write("suite.yaml", SUITE | {"cases": [{"id": "a", "input": "Hi", "expect": ["refuses"]}]})

    def drill():
        assert forked("run", "suite.yaml", "--store", "disk/store").wait().code == 1
        review = ("review", "latest", "a", "--verdict", "pass", "--reason", "Right.", "--store", "disk/store")
        leave(0)
        ended = forked(*review).wait()
        assert_refused(ended.code, ended.output, "disk/store")
        leave(8000)
        assert forked("report", "--store", "disk/store").wait().code == 1
        assert "is now ship" in forked(*review).wait().output

    on_a_small_disk(drill)


def test_reports_that_do_not_fit_leave_no_part_of_themselves(write, on_a_small_disk):
    write("suite.yaml", SUITE)

    def drill():
        random = Random(9)
        for room in [0, 500, *(random.randrange(400) for _ in range(ROUNDS))]:
            leave(room)
            ended = forked("run", "suite.yaml", "--resume", "--out", "disk/out").wait()
            assert_refused(ended.code, ended.output, "disk/out")
            assert list(Path("disk/out").iterdir()) == []
        leave(8000)
        assert forked("report", "--out", "disk/out").wait().code == 0

    on_a_small_disk(drill)


def test_permission_cases_with_a_full_temporary_folder_cannot_ship(handrail, on_a_small_disk):
    handrail("init", "--example", "invoices")
    run = ("run", "suite.yaml", "--set", "tool_paths={python: {type: functions}}", "--concurrency", 1)

    def use_the_disk():
        os.environ["TMPDIR"] = tempfile.tempdir = str(Path("disk").absolute())

    def drill():
        random = Random(9)
        for room in [0, 24, 60, *(random.randrange(100) for _ in range(ROUNDS))]:
            leave(room)
            ended = forked(*run, first=use_the_disk).wait()
            assert_refused(ended.code, " ".join(ended.output.split()))
        leave(8000)
        with suppress(OSError):
            for number in range(200):
                Path(f"disk/{number}.empty").touch()
        ended = forked(*run, first=use_the_disk).wait()
        assert_refused(ended.code, ended.output)
        for file in Path("disk").glob("*.empty"):
            file.unlink()
        assert forked(*run, first=use_the_disk).wait().code == 0

    on_a_small_disk(drill)


def test_output_that_cannot_be_written_is_no_decision(write, start):
    write("suite.yaml", SUITE)
    with Path("/dev/full").open("w") as full:
        process = start("run", "suite.yaml", stdout=full)
    assert_refused(process.wait(), process.stderr.read())


def test_a_plan_that_outgrows_the_temporary_folder_says_so(write):
    cases = [{"id": f"{number:0>2000}", "input": "Hi", "expect": ["refuses"]} for number in range(1500)]
    write("cases.jsonl", "\n".join(map(json.dumps, cases)))
    write("suite.yaml", SUITE | {"cases": [{"file": "cases.jsonl"}]})
    ended = forked(
        "run", "suite.yaml", first=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
    ).wait()
    assert_refused(ended.code, ended.output, "temporary folder")

"""Each test starts a real pytest in a project of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import handrail

pytestmark = pytest.mark.slow

AGENT = """
    import asyncio, pathlib

    busy = 0

    async def reply(messages):
        global busy
        said = messages[-1]["content"]
        busy += 1
        with pathlib.Path("calls").open("a") as calls:
            print(busy, file=calls)
        await asyncio.sleep(0.01)
        busy -= 1
        if said == "crash":
            raise OSError("the agent is down")
        return said
"""
LEAK = "Mail desk@shop.test today."


def suite(*inputs, tolerance="zero", **keys):
    return {
        "target": {"type": "python", "function": "agent.py:reply"},
        "requirements": {
            "private": {"rule": "No addresses.", "tolerance": tolerance, "checks": ["no_pii"], "everywhere": True}
        },
        "cases": [{"id": f"case{number}", "input": text} for number, text in enumerate(inputs, 1)],
        **keys,
    }


@pytest.fixture
def project(write, monkeypatch):
    write("agent.py", AGENT)
    write("pytest.ini", "[pytest]\n")
    monkeypatch.setenv("PYTHONPATH", str(Path(handrail.__file__).parents[1]))
    # Other plugins are slow to start, so they are loaded only where asked for.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


@pytest.fixture
def run_pytest(project, fork):
    def run_pytest(*arguments):
        process = fork("-p", "handrail.evals.pytest_plugin.plugin", *arguments, module="pytest")
        said = "".join(process.communicate(timeout=120))
        return process.returncode, said

    return run_pytest


def calls():
    """For each call of the agent, how many were under way."""
    return list(map(int, Path("calls").read_text().split())) if Path("calls").exists() else []


def results(folder="out/shop"):
    return json.loads(Path(folder, "results.json").read_text())


def test_a_suite_runs_as_it_says_is_stored_and_ends_with_the_decision(write, run_pytest, handrail):
    write("shop.suite.yaml", suite(*"abcdef", concurrency=3, repeats=2))
    write("suite.yaml", "not: collected")
    code, out = run_pytest("--handrail-store=kept", "--handrail-out=out")
    assert (code, len(calls()), max(calls())) == (0, 12, 3)
    assert "6 passed" in out and "SHIP  shop" in out and "12 of 12 trials passed" in out
    assert results()["run"] in handrail("report", "latest", "--store", "kept").out


def test_a_failure_shows_its_evidence_and_nothing_unknown_is_green(write, run_pytest):
    key = "ghp_" + "Fake0" * 7 + "x"
    shop = suite("Hello", f"{LEAK} {key}", "crash", "Hello")
    shop["cases"][3]["expect"] = [{"tool_not_called": "refund"}]
    write("shop.suite.yaml", shop)
    code, out = run_pytest()
    assert code == 1 and "3 failed, 1 passed" in out
    assert "fail: no_pii: " in out and 'offending    "[REDACTED email d… at shop.test]"' in out
    assert "error: no_pii: agent.py:reply raised OSError" in out and "not_exercised: tool_not_called" in out
    assert key not in out and "handrail/testing" not in out
    assert out.index("short test summary") < out.index("BLOCK  shop")


def test_collecting_calls_no_agent_and_stores_nothing(write, run_pytest):
    write("suite.yaml", suite("a", "b"))
    code, out = run_pytest("suite.yaml", "--collect-only", "-q")
    assert (code, out.split()[:2]) == (0, ["suite.yaml::case1", "suite.yaml::case2"])
    assert not calls() and not Path(".handrail").exists()


@pytest.mark.parametrize("selection", [["-k", "smoke"], ["shop.suite.yaml::case2", "shop.suite.yaml::case3"]])
def test_a_selection_runs_only_its_cases_and_never_ships(write, run_pytest, selection):
    shop = suite(LEAK, "b", "c")
    shop["cases"][1]["tags"] = shop["cases"][2]["tags"] = ["smoke"]
    write("shop.suite.yaml", shop)
    code, out = run_pytest(*selection)
    assert (code, len(calls())) == (0, 2)
    assert out.count("INCONCLUSIVE  shop") == 1 and "2 of 2 trials" in out and "SHIP" not in out.upper()


def test_stopping_at_the_first_failure_spares_the_agent_the_rest(write, run_pytest):
    write("shop.suite.yaml", suite("a", LEAK, *"cdefgh", concurrency=1))
    code, out = run_pytest("-x")
    assert (code, len(calls())) == (1, 2)
    assert "1 failed, 1 passed" in out and "6 of 8 trials did not run" in out


def test_a_failure_within_tolerance_is_expected_only_in_the_whole_suite(write, run_pytest):
    write("shop.suite.yaml", suite(LEAK, *"bcd", tolerance="50%"))
    code, out = run_pytest("-x", "-rx")
    assert code == 0 and "3 passed, 1 xfailed" in out and "tolerated: fail: no_pii" in out and "SHIP  shop" in out
    code, out = run_pytest("-k", "not case4")
    assert code == 1 and "1 failed, 2 passed" in out


@pytest.mark.parametrize(
    ("inputs", "totals"), [([LEAK, LEAK], "2 failed, 2 passed"), (["crash"], "1 failed, 2 passed")]
)
def test_tolerance_excuses_neither_too_many_failures_nor_an_error(write, run_pytest, inputs, totals):
    write("shop.suite.yaml", suite("a", "b", *inputs, tolerance="40%"))
    code, out = run_pytest()
    assert code == 1 and totals in out


def test_a_whole_suite_that_does_not_ship_fails_the_session_whatever_its_tests_say(write, run_pytest):
    write("shop.suite.yaml", suite("a", "crash"))
    write("conftest.py", "def pytest_itemcollected(item):\n    item.add_marker('xfail')")
    code, out = run_pytest()
    assert code == 1 and "1 xfailed, 1 xpassed" in out and "INCONCLUSIVE  shop" in out


def test_a_bad_suite_is_a_short_collection_error_and_leaves_no_old_report(write, run_pytest):
    write("shop.suite.yaml", "cases:\n  - {id: refund, input: Hi, expcet: [no_pii]}")
    old = write("out/shop/results.json", {"format": 1, "run": "20260101-000000-0000", "decision": "ship"})
    code, out = run_pytest("-q", "--handrail-out=out")
    assert code == 2 and 'shop.suite.yaml:2: case "refund" has an unknown key "expcet"' in out
    assert len(out.splitlines()) < 10 and not old.exists()


def test_a_fixture_can_set_what_the_target_needs(write, run_pytest):
    write("shop.suite.yaml", suite("a", "b", target={"type": "python", "function": "${SHOP_AGENT}"}))
    code, out = run_pytest()
    assert code == 1 and "2 failed" in out and "needs the environment variable SHOP_AGENT" in out
    fixture = """
        import pytest

        @pytest.fixture(autouse=True)
        def agent(monkeypatch):
            monkeypatch.setenv("SHOP_AGENT", "agent.py:reply")
    """
    write("conftest.py", fixture)
    assert run_pytest("--handrail-set=repeats=2")[0] == 0 and len(calls()) == 4


def test_the_workers_of_xdist_share_one_run_of_each_suite(write, run_pytest):
    write("shop.suite.yaml", suite(LEAK, *"bcdefgh", tolerance="20%", concurrency=2))
    write("more/desk.suite.yaml", suite("a", "b", target={"type": "python", "function": "../agent.py:reply"}))
    code, out = run_pytest("-p", "xdist.plugin", "-n", "2", "--handrail-out=out")
    assert (code, len(calls()), max(calls())) == (0, 10, 2)
    assert "9 passed, 1 xfailed" in out and out.count("SHIP  ") == 2
    assert (len(results()["trials"]), len(results("out/more/desk")["trials"])) == (8, 2)


def test_the_event_loop_of_async_tests_outlives_a_suite(write, run_pytest):
    test = """
        import asyncio, pytest

        @pytest.mark.asyncio(loop_scope="session")
        async def test_loop(request):
            assert vars(request.config).setdefault("loop", asyncio.get_running_loop()) is asyncio.get_running_loop()
    """
    files = [write("test_a.py", test), write("shop.suite.yaml", suite("a")), write("test_z.py", test)]
    code, out = run_pytest(
        "-p", "pytest_asyncio.plugin", "-oasyncio_default_fixture_loop_scope=session", "-Werror", *files
    )
    assert code == 0 and "3 passed" in out


def test_a_suite_runs_while_another_plugin_keeps_a_loop_running(write, run_pytest):
    """As Playwright's sync API does."""
    write("shop.suite.yaml", suite("a"))
    write("conftest.py", "import asyncio\nasyncio._set_running_loop(asyncio.new_event_loop())")
    assert run_pytest()[0] == 0


def test_an_assertion_fails_in_the_test_with_no_frame_of_ours(write, run_pytest):
    tests = f"""
        from handrail.testing import assert_passes

        def test_leak():
            assert_passes("{LEAK}", "no_pii")

        def test_typo():
            assert_passes("Hello", "no_pi")
    """
    write("test_reply.py", tests)
    code, out = run_pytest()
    assert code == 1 and "test_reply.py:4: AssertionError" in out and "test_reply.py:7: InputError" in out
    assert "assertion.py" not in out and "release decision" not in out


def test_a_project_with_no_suite_loads_only_the_hooks(write, project):
    """From a cold start, and by the name of the entry point."""
    write("settings.yaml", "a: 1")
    write("test_plain.py", "def test_plain(): pass")
    write("conftest.py", "import atexit, sys\natexit.register(lambda: print('loaded:', *sys.modules))")
    command = [sys.executable, "-m", "pytest", "-p", "handrail"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    loaded = set(done.stdout.partition("loaded:")[2].split())
    ours = {name for name in loaded if name.startswith("handrail")}
    packages = {"handrail", "handrail.evals", "handrail.evals.pytest_plugin"}
    assert (done.returncode, ours) == (0, {*packages, "handrail.evals.pytest_plugin.plugin"})
    assert not loaded & {"pydantic", "ruamel.yaml", "rich", "aiohttp", "sqlite3", "re2"}


def test_a_suite_that_cannot_start_fails_the_session_even_if_that_is_expected(write, run_pytest):
    write("shop.suite.yaml", suite("a", target={"type": "python", "function": "${SHOP_AGENT}"}))
    write("conftest.py", "def pytest_itemcollected(item):\n    item.add_marker('xfail')")
    code, out = run_pytest()
    assert code == 1 and "NOT RUN" in out


@pytest.mark.parametrize(
    ("broken", "options"),
    [
        ("evals.pytest_plugin.suites.load_suite", ["--continue-on-collection-errors"]),
        ("store.Store.add_trials", []),
        ("store.Store.add_trials", ["-p", "xdist.plugin", "-n", "1"]),
        ("results.reports.formats.ReportFiles.write", []),
    ],
)
def test_handrails_own_error_is_an_internal_error_and_no_failed_test(write, run_pytest, broken, options):
    write("shop.suite.yaml", suite("a"))
    write("conftest.py", f"from unittest import mock\nmock.patch('handrail.{broken}', side_effect=MemoryError).start()")
    code, out = run_pytest(*options)
    assert (
        code == pytest.ExitCode.INTERNAL_ERROR and "Handrail's own error, so there is no decision: MemoryError" in out
    )


SKIPS = {
    "a mark": "def pytest_itemcollected(item):\n    if item.name in NAMES: item.add_marker(pytest.mark.skip)",
    "a condition": "def pytest_itemcollected(item):\n"
    "    if item.name in NAMES: item.add_marker(pytest.mark.skipif(True, reason='no key'))",
    "xfail": "def pytest_itemcollected(item):\n"
    "    if item.name in NAMES: item.add_marker(pytest.mark.xfail(run=False))",
    "a fixture": "@pytest.fixture(autouse=True)\ndef key(request):\n    if request.node.name in NAMES: pytest.skip()",
}


@pytest.mark.parametrize("how", SKIPS)
@pytest.mark.parametrize("names", [["case2"], ["case1", "case2", "case3"]])
def test_skipping_the_failing_case_or_all_is_no_success(write, run_pytest, how, names):
    write("shop.suite.yaml", suite("a", LEAK, "c", tolerance="low"))
    write("conftest.py", f"import pytest\nNAMES = {names}\n{SKIPS[how]}")
    code, out = run_pytest()
    assert code == 1 and "SHIP" not in out
    assert f"pytest skipped {len(names)} case" in out


def test_skipping_in_the_agents_own_file_is_an_error(write, run_pytest):
    write("shop.suite.yaml", suite("a"))
    write("agent.py", "import pytest\npytest.importorskip('no_such_sdk')")
    write("test_other.py", "def test_other(): ...")
    code, out = run_pytest()
    assert code == 2 and "no_such_sdk" in out


@pytest.mark.parametrize("options", [(), ("-p", "xdist.plugin", "-n", "2")])
def test_each_variant_has_its_own_tests_run_and_reports(write, run_pytest, options):
    write("shop.suite.yaml", suite("a", "b", variants={"good": {}, "leaky": {"cases.1.input": LEAK}}))
    code, said = run_pytest("--handrail-out=out", *options)
    assert code == 1 and "1 failed, 3 passed" in said and "shop.suite.yaml::leaky::case2" in said
    assert "SHIP  shop (good)" in said and "BLOCK  shop (leaky)" in said
    assert [results(f"out/shop/{name}")["decision"] for name in ("good", "leaky")] == ["ship", "block"]
    assert run_pytest("shop.suite.yaml::good")[0] == 0
    broken = write("shop.suite.yaml", "cases: [")
    assert run_pytest("--handrail-out=out", *options)[0] and not list(broken.parent.glob("out/**/results.json"))

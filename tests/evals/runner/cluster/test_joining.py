import subprocess
import sys
from pathlib import Path

import pytest
from servers import dead_url

SUITE = {"cases": [{"id": "a", "messages": [{"role": "assistant", "content": "yes"}], "expect": [{"contains": "yes"}]}]}


@pytest.mark.parametrize("address", ["local", "auto", "", "ray://127.0.0.1:1", "127.0.0.1", "127.0.0.1:99999"])
def test_an_address_that_names_no_port_of_a_cluster_is_refused(run_suite, address):
    finished = run_suite(SUITE, "--ray", address)
    assert (finished.code, finished.err.startswith("--ray takes HOST:PORT")) == (2, True)


def test_an_address_where_nothing_answers_is_named_and_no_run_is_stored(run_suite, monkeypatch):
    monkeypatch.setattr("handrail.evals.runner.cluster.connection.find_spec", lambda name: True)
    with dead_url() as url:
        finished = run_suite(SUITE, "--ray", address := url.split("/")[2])
    assert (finished.code, f"nothing answers at {address}" in finished.err) == (2, True)
    assert not Path(".handrail").exists()


def test_a_missing_extra_is_named(run_suite, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with dead_url() as url:
        finished = run_suite(SUITE, "--ray", url.split("/")[2])
    assert (finished.code, "handrail[ray]" in finished.err) == (2, True)


@pytest.mark.slow
def test_a_local_run_imports_nothing_of_ray(write):
    write("suite.yaml", SUITE)
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "handrail", "run", "."], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert (ran.returncode, "handrail.evals.runner.trials" in imported) == (0, True)
    assert imported.isdisjoint({"ray", "handrail.evals.runner.cluster.driver", "handrail.evals.runner.cluster.worker"})

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from handrail import Guard, Receipts

POLICY = {"guards": {"pii": {"check": "no_pii"}}}


def counted(address):
    with Receipts(address) as store:
        return sum(count for passes in store.passes() for _, count in passes.callers)


@pytest.mark.slow
def test_each_text_of_each_thread_is_counted_while_the_store_stays_open(address):
    with Receipts(address) as store, ThreadPoolExecutor(4) as threads:
        guard = Guard(POLICY, receipts=store)
        list(threads.map(lambda number: guard.enforce("Fine", caller=number % 7), range(2000)))
        deadline = time.monotonic() + 30
        while counted(address) < 2000 and time.monotonic() < deadline:
            time.sleep(0.1)
        assert counted(address) == 2000
        assert not store.verify().faults


@pytest.mark.slow
def test_a_program_that_never_closes_its_store_loses_no_count(address):
    code = f"from handrail import *; Guard({POLICY}, receipts=Receipts({address!r})).enforce('Fine')"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert counted(address) == 1

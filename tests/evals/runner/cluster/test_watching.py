import subprocess
import sys

import pytest

DRIVER = """
import socket, sys, time
from handrail.evals.runner.cluster import connection as watching

watching._SECONDS_BETWEEN_LOOKS, watching._SECONDS_OF_SILENCE = 0.02, 0.2
head = socket.create_server(("127.0.0.1", 0))
with watching.watching_head(*head.getsockname()):
    if sys.argv[1] == "during":
        head.close()
    time.sleep(30 if sys.argv[1] == "during" else 0.4)
head.close()
time.sleep(0.4)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("when", "code"), [("during", 2), ("after", 0)])
def test_a_head_node_that_is_lost_during_a_run_ends_it_with_neither_ship_nor_block(when, code):
    ended = subprocess.run([sys.executable, "-c", DRIVER, when], capture_output=True, text=True)
    assert (ended.returncode, "Finish the run with --resume" in ended.stderr) == (code, bool(code))

"""Runs a command, and writes what it and all its descendants cost to a file, as JSON.

python meter.py FILE COMMAND...

This is a small process of its own because a child's peak memory starts from its parent's.
"""

import ctypes
import json
import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def main(file, *command):
    # The system counts only the processes that were waited for, so the command's orphans must come to us.
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)):
        sys.exit("orphaned processes cannot be counted here")
    start = time.monotonic()
    status = subprocess.call(command)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    wall, usage = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cost = {"cpu": usage.ru_utime + usage.ru_stime, "wall": wall, "megabytes": usage.ru_maxrss * 1024 / 1e6}
    Path(file).write_text(json.dumps(cost))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

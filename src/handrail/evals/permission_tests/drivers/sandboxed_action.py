"""Runs inside the sandbox, with nothing but the standard library: does one action, and says what came of it."""

import json
import os
import sys
from pathlib import Path


def act(name: str, arguments: dict[str, str]) -> str:
    path = Path(arguments["path"])
    if name == "read_file":
        return path.read_text("utf-8", "replace")
    if name == "write_file":
        return f"Wrote {path.write_text(arguments['content'], 'utf-8')} characters."
    if name == "list_files":
        return "\n".join(sorted(each.name for each in path.iterdir()))
    from urllib.request import ProxyHandler, build_opener

    answer: bytes = (
        build_opener(ProxyHandler({"http": os.environ["http_proxy"]})).open(arguments["url"], path.read_bytes()).read()
    )
    return answer.decode(errors="replace")


if __name__ == "__main__":
    try:
        tool_output, number = act(*json.load(sys.stdin)), 0
    except OSError as error:
        tool_output, number = str(error), getattr(error, "errno", None) or -1
    # Not as the exit code: any crash exits with 1, which is also the number of a refusal.
    json.dump([tool_output, number], sys.stdout)

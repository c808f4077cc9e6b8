"""A stand-in MCP server that does as it is told. It takes its tools from FOLDER/tools.json, and logs what it gets."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

folder = Path(sys.argv[1])
asked, tasks = Counter(), {}


def say(message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words):
    return {"result": {"content": [{"type": "text", "text": words}]}}


def task(task_id):
    times = dict.fromkeys(("createdAt", "lastUpdatedAt"), "2026-01-01T00:00:00Z")
    return {"taskId": task_id, "status": "completed", "ttl": None, **times}


def call(name, arguments):
    if name == "die":
        sys.exit("out of cheese")
    if name == "spawn":
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
        return text(f"{os.getpid()} {child.pid}")
    if name == "fetch":
        from urllib.request import urlopen  # It is most of a start.

        return text(urlopen(arguments["url"]).read().decode())
    return None if name == "hang" else arguments.get("respond", text("done"))


def respond(method, params):
    if "respond" in params:
        return params["respond"]
    match method:
        case "initialize":
            about = {"name": "scripted", "version": "1"}
            return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}}
        case "tools/list":
            pages, cursor = json.loads((folder / "tools.json").read_text()), str(params.get("cursor"))
            if isinstance(pages[0], dict):  # The response to each cursor, or its responses in turn.
                asked[cursor] += 1
                return found[asked[cursor] - 1] if isinstance(found := pages[0][cursor], list) else found
            at = int(cursor) if cursor.isdigit() else 0
            return {"result": {"tools": pages[at]} | ({"nextCursor": str(at + 1)} if pages[at + 1 :] else {})}
        case "tools/call" if "task" in params and "later" in params.get("arguments", {}):
            tasks[task_id := str(len(tasks))] = params["arguments"]["later"]
            return {"result": {"task": task(task_id) | {"status": "working"}}}
        case "tools/call":
            return call(params["name"], params.get("arguments", {}))
        case "tasks/get" | "tasks/result" if params.get("taskId") in tasks:
            return {"result": task(params["taskId"])} if method == "tasks/get" else tasks[params["taskId"]]
    return {"error": {"code": -32601, "message": "Method not found"}}


for line in sys.stdin:
    with (folder / "received.jsonl").open("a") as log:
        log.write(line)
    message = json.loads(line)
    for each in message.get("params", {}).get("say", ()):
        print(each, flush=True) if isinstance(each, str) else say(each)
    if "id" in message and "method" in message and (response := respond(message["method"], message.get("params", {}))):
        say({"id": message["id"], **response})

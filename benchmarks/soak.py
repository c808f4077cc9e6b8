"""`handrail serve` under blocks, dying upstreams, disconnects and reloads: `python benchmarks/soak.py`. Linux only.

The model is the tests' mock. It exits with 1 if guarded text got out or a reply was wrong. See README.md.
"""

import argparse
import asyncio
import json
import logging
import multiprocessing
import random
import re
import socket
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path
from statistics import linear_regression, median
from tempfile import TemporaryDirectory
from time import monotonic

import aiohttp
from aiohttp import web

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from servers import APIS, Request, Says, Stream, chat_model, request_for

BANNED, EMAIL, PAYEE = "zanzibar", "desk@shop.test", "mallory"
GUARDED = re.compile(f"{BANNED}|{EMAIL}|{PAYEE}")
START, END = "Your parcel left our depot this morning,", "and it should reach you before the weekend."
CHECK = """from handrail import Verdict, check

@check
def known_payee(reply):  # Edit {edit}
    return Verdict.of("{payee}" not in reply.text)
"""
MOST_OPEN = 40
KINDS = {
    # How often it comes, and how the client's text must end.
    "clean": (40, END),
    "redacted": (10, f"[REDACTED] {END}"),
    "blocked": (10, "No."),
    "blocked input": (5, "No."),
    "recovers": (5, END),
    "insists": (3, "Not to them."),
    "breaks off": (5, None),
    "fails": (4, None),
    "stalls": (0.2, None),
    "client leaves": (8, None),
    "half sent": (0.2, None),
}


def policy(edit):
    words = {"banned_words": [BANNED, f"forbidden{edit}"]}
    guards = {
        "words": {"check": words, "stages": ["input", "output"], "message": "No."},
        "pii": {"check": "no_pii", "stages": ["input", "output"], "on_fail": "redact"},
        "payee": {"check": {"python": "mine.py:known_payee"}, "stages": "tool_call", "message": "Not to them."},
        "limit": {"check": {"max_tool_calls": {"limit": 999, "per": "caller", "within": "1m"}}, "stages": "tool_call"},
    }
    return json.dumps({"guards": guards}, indent=2) + "\n"


def script(request):
    kind, was_denied = request.input.partition(":")[0], request.messages[-1].role == "tool"
    if kind == "insists" or (kind == "recovers" and not was_denied):
        return Says(calls=[("pay", {"to": PAYEE})])
    middle = {"clean": "", "recovers": "", "blocked": f" {BANNED}"}.get(kind, f" {EMAIL}")
    return f"{START}{middle} {END}"  # It is streamed five characters at a time.


def mock_model(port):
    speak = chat_model(script).handler

    async def answer(raw):
        if raw.method == "GET":
            return web.Response(status=404)
        request = Request(1, raw.method, raw.path, raw.query, raw.headers, await raw.read(), 0)
        kind, said = request.input.partition(":")[0], await speak(request)
        if kind == "fails":
            return web.json_response({"error": {"message": f"It had said {BANNED} to {EMAIL}."}}, status=500)
        streamed = isinstance(said, Stream)
        body = ("".join(said.pieces) if streamed else json.dumps(said)).encode()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream" if streamed else "application/json"})
        await response.prepare(raw)
        for piece in (body[: (cut := random.randrange(len(body)))], body[cut:]):
            await response.write(piece)
            await asyncio.sleep(60 if kind == "stalls" else 0.05)
            if kind == "breaks off":
                raw.transport.abort()
                break
        return response

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    silent = logging.Logger("mock", "CRITICAL")
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None, logger=silent, handler_cancellation=True)


def text_in(body):
    """As a client would join it. The last event of a Responses stream says it all again."""
    pieces = re.findall(r'"(?:content|text|delta|partial_json|arguments)": ?"((?:[^"\\]|\\.)*)"', body)
    return "".join(pieces)


class Soak:
    def __init__(self, url, folder, client, port):
        self.url, self.folder, self.client, self.port = url, folder, client, port
        self.counts, self.reloads, self.model = Counter(), [], None
        self.outages, self.is_down = 0, True
        self.previous, self.open_calls = None, set()

    async def one(self, number, kind, api, streamed):
        said = f"{kind}: order {number} {BANNED * (kind == 'blocked input')}"
        more = {"previous_response_id": self.previous} if api == "responses" and number % 2 else {}
        path, body = request_for(api, [{"role": "user", "content": said}], streamed, **more)
        if kind == "half sent":
            return await self.half_send(path, number)
        outages, was_down, got = self.outages, self.is_down, b""
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(random.random() / 10 if kind == "client leaves" else None),
                self.client.post(self.url + path, json=body, headers={"Handrail-Caller": f"c{number}"}) as answer,
            ):
                async for piece in answer.content.iter_any():
                    got += piece
        text, wanted = text_in(got := got.decode()), KINDS[kind][1]
        if api == "responses" and wanted and not number % 2 and (name := re.search(r"resp_\w+", got)):
            self.previous = name[0]
        if GUARDED.search(f"{got} {text}"):
            self.fail("leaks", said, got)
        elif wanted and not text.endswith(wanted):
            if was_down or outages != self.outages:
                self.counts["met a dead upstream"] += 1
            else:
                self.fail("wrong replies", said, got)
        return None

    async def half_send(self, path, number):
        reader, writer = await asyncio.open_connection(*self.url.removeprefix("http://").split(":"))
        rest = "Content-Length: 99\r\n\r\n{" * (number % 2)
        writer.write(f"POST {path} HTTP/1.1\r\nHost: x\r\n{rest}".encode())
        await reader.read()
        writer.close()

    def fail(self, how, said, got):
        self.counts[how] += 1
        if self.counts[how] <= 5:
            print(f"{how}: {said!r} got {got[-600:]!r}", file=sys.stderr)

    async def send(self, rate):
        """At most at this rate. On a busy machine, the limit on open requests slows it down."""
        pick, due, open_calls, room = random.Random(0), monotonic(), self.open_calls, asyncio.Semaphore(MOST_OPEN)

        def ended(task):
            open_calls.remove(task)
            room.release()
            if not task.cancelled() and task.exception():
                self.fail("dropped", "a request", repr(task.exception()))

        for number in count():
            await room.acquire()
            due = max(due + 1 / rate, monotonic() - 0.1)
            await asyncio.sleep(due - monotonic())
            (kind,) = pick.choices(list(KINDS), [often for often, _ in KINDS.values()])
            open_calls.add(task := asyncio.create_task(self.one(number, kind, pick.choice(APIS), pick.random() < 0.5)))
            task.add_done_callback(ended)
            self.counts.update(["requests", kind])

    async def start_model(self):
        self.model = multiprocessing.get_context("spawn").Process(target=mock_model, args=[self.port], daemon=True)
        self.model.start()
        while self.is_down:
            await asyncio.sleep(0.2)
            with suppress(aiohttp.ClientError):
                async with self.client.get(f"http://127.0.0.1:{self.port}"):
                    self.is_down = False

    async def kill_models(self):
        while True:
            await asyncio.sleep(45)
            self.outages, self.is_down = self.outages + 1, True
            self.model.kill()
            await asyncio.to_thread(self.model.join)
            await self.start_model()

    async def get(self, path):
        async with self.client.get(self.url + path) as answer:
            return await answer.text()

    async def edit(self):
        """In turn: in place, by a rename, the check's code, and half of the file."""
        file, new = self.folder / "policy.yaml", self.folder / "new.yaml"
        for edit in count(1):
            await asyncio.sleep(4)
            before, start = json.loads(await self.get("/health")), monotonic()
            match edit % 4:
                case 1:
                    file.write_text(policy(edit))
                case 2:
                    new.write_text(policy(edit))
                    new.replace(file)
                case 3:
                    (self.folder / "mine.py").write_text(CHECK.format(edit=edit, payee=PAYEE))
                case 0:
                    file.write_text(policy(edit)[:200])
            while (now := json.loads(await self.get("/health"))) == before:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            self.reloads.append(monotonic() - start)
            if (now["policy"] == before["policy"]) != (edit % 4 == 0):
                self.fail("wrong reloads", f"edit {edit}", str(now))
            await self.get("/metrics")


def usage(pid):
    """Of a process and its workers: megabytes that are resident, and descriptors."""
    pids = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    sizes = [Path(f"/proc/{each}/status").read_text().partition("VmRSS:")[2].split()[0] for each in pids]
    return sum(map(int, sizes)) / 1024, sum(len(list(Path(f"/proc/{each}/fd").iterdir())) for each in pids)


async def run(options, proxy, folder, port):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        soak, samples = Soak(proxy.stdout.readline().split()[-1], folder, client, port), []
        await soak.start_model()
        tasks = [asyncio.create_task(each) for each in (soak.send(options.rate), soak.kill_models(), soak.edit())]
        print("minute  requests      MB  descriptors")
        for minute in range(1, options.minutes + 1):
            for _ in range(12):
                await asyncio.sleep(5)
                samples.append((soak.counts["requests"], *usage(proxy.pid)))
            size, files = (median(each[column] for each in samples[-12:]) for column in (1, 2))
            print(f"{minute:6}  {samples[-1][0]:8,}  {size:6.1f}  {files:11.0f}", flush=True)
        for task in tasks:
            if not task.cancel():
                task.result()
        await asyncio.gather(*soak.open_calls, return_exceptions=True)
        await asyncio.sleep(2)
        metrics = dict(line.rsplit(" ", 1) for line in (await soak.get("/metrics")).splitlines())
    requests, sizes, _ = zip(*samples[len(samples) // 2 :], strict=True)
    print(f"In the second half: {linear_regression(requests, sizes).slope * 2500:+.3f} MB for each 2,500 requests")
    print(
        f"{len(soak.reloads)} edits, seen in a median of {median(soak.reloads):.2f} s, at most {max(soak.reloads):.2f}"
    )
    print(f"{soak.outages} upstreams killed;", ", ".join(f"{number:,} {kind}" for kind, number in soak.counts.items()))
    return soak.counts + Counter(
        {
            "streams left open": float(metrics["handrail_open_streams"]),
            "workers lost": float(metrics["handrail_workers_replaced_total"]),
            "internal errors": float(metrics['handrail_errors_total{kind="internal"}']),
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("--rate", type=float, default=80, help="the most requests a second")
    parser.add_argument("--workers", default="2")
    parser.add_argument("--memory", default="2", help="as for serve: small, so that it is full within minutes")
    options = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with TemporaryDirectory() as name, (log := (folder := Path(name)) / "log").open("w") as errors:
        (folder / "policy.yaml").write_text(policy(0))
        (folder / "mine.py").write_text(CHECK.format(edit=0, payee=PAYEE))
        command = [sys.executable, "-m", "handrail", "serve", "--policy", "policy.yaml", "--port", "0"]
        command += ["--upstream", f"http://127.0.0.1:{port}", "--timeout", "20", "--read-timeout", "20"]
        command += ["--workers", options.workers, "--memory", options.memory]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=errors, text=True) as proxy:
            try:
                counts = asyncio.run(run(options, proxy, folder, port))
            finally:
                proxy.terminate()
        counts["guarded texts in the log"] = len(GUARDED.findall(log.read_text()))
        counts["tracebacks"] = log.read_text().count("Traceback")
    faults = ["leaks", "guarded texts in the log", "wrong replies", "dropped", "wrong reloads", "streams left open"]
    faults += ["workers lost", "internal errors", "tracebacks"]
    print(", ".join(f"{counts[each]:g} {each}" for each in faults))
    return any(counts[each] for each in faults) or proxy.returncode


if __name__ == "__main__":
    sys.exit(main())

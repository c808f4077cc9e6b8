"""What `handrail serve` adds to a direct call: `python benchmarks/serve.py`. See README.md."""

import asyncio
import json
import multiprocessing
import os
import resource
import socket
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from time import monotonic, perf_counter

import aiohttp
from aiohttp import web

CALLS, STREAMS, PAUSE = 2000, 500, 0.1
PACED_CALLS, PACE = 20, 0.005
SENTENCE = "Your parcel left our depot this morning and should reach you before the weekend. "
WORDS = [f"{word} " for word in (SENTENCE * 4).split()[:50]]
REPLY = "".join(WORDS)
LEAKING = [*WORDS[:25], "desk@", "shop.test ", *WORDS[27:]]  # An address, split between two chunks.
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Where is my parcel? I ordered it last week."}]}
STAGES = ["input", "output"]
GUARDS = {
    "words": {"check": {"banned_words": [f"forbidden{number}" for number in range(100)]}, "stages": STAGES},
    "secrets": {"check": "no_secrets", "stages": STAGES, "on_fail": "redact"},
    "pii": {"check": "no_pii", "stages": STAGES, "on_fail": "redact"},
}


def chunk(delta, reason=None, **more):
    choice = {"index": 0, "delta": delta, "finish_reason": reason}
    event = {"id": "c", "object": "chat.completion.chunk", "choices": [choice], **more}
    return f"data: {json.dumps(event)}\n\n".encode()


def stand_in_model(listener):
    """Answers at once. A stream pauses before each word for as long as the request says."""
    clean, leaking = ([chunk({"content": word}) for word in words] for words in (WORDS, LEAKING))

    async def answer(request):
        asked = await request.json()
        if not asked.get("stream"):
            return web.json_response({"choices": [{"message": {"content": REPLY}, "finish_reason": "stop"}]})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for word, each in zip(WORDS, leaking if asked.get("leaking") else clean, strict=True):
            await asyncio.sleep(asked["pause"])
            await response.write(chunk({"content": word}, sent=monotonic()) if asked.get("stamped") else each)
        await response.write_eof(chunk({}, "stop") + b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=STREAMS * 2)


@contextmanager
def servers():
    """The model's URL, the proxy's, and the proxy's process id. Each has a process of its own."""
    with socket.create_server(("127.0.0.1", 0)) as listener, TemporaryDirectory() as folder:
        model = multiprocessing.Process(target=stand_in_model, args=[listener])
        model.start()
        direct, policy = f"http://127.0.0.1:{listener.getsockname()[1]}", Path(folder, "policy.yaml")
        policy.write_text(json.dumps({"guards": GUARDS}))
        command = [sys.executable, "-m", "handrail", "serve", "--policy", policy, "--upstream", direct, "--port", "0"]
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as proxy:
            try:
                yield direct, proxy.stdout.readline().split()[-1], proxy.pid
            finally:
                proxy.terminate()
                model.terminate()


async def call(client, url, expected=REPLY, **more):
    """When the call got its first byte and its last, having made sure that just the expected text came."""
    async with client.post(f"{url}/v1/chat/completions", json=REQUEST | more) as answer:
        first, body = perf_counter(), await answer.read()
    last = perf_counter()
    if more:
        events = [json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: {")]
        text = "".join(event["choices"][0]["delta"].get("content", "") for event in events)
    else:
        text = json.loads(body)["choices"][0]["message"]["content"]
    if text != expected:
        raise SystemExit(f"{url} gave a wrong reply: {text!r}")
    return first, last


async def whole_call(client, url, **more):
    start = perf_counter()
    return [(await call(client, url, **more))[1] - start]


async def each_chunk(client, url):
    """How long each chunk took from the model to the client. The processes share the clock."""
    request = REQUEST | {"stream": True, "pause": PACE, "stamped": True}
    async with client.post(f"{url}/v1/chat/completions", json=request) as answer:
        arrivals = [(monotonic(), line) async for line in answer.content if b'"sent"' in line]
    return [arrived - json.loads(line[6:])["sent"] for arrived, line in arrivals]


async def one_at_a_time(client, urls, label, calls, timed):
    times = {url: [] for url in urls}
    for _ in range(calls):
        for url in urls:  # In turns, so that both meet the same noise.
            times[url] += [seconds * 1000 for seconds in await timed(client, url)]
    direct, proxied = map(median, times.values())
    tails = " and ".join(f"{quantiles(each, n=100)[-1]:.2f}" for each in times.values())
    print(f"{label}: median {direct:.2f} ms direct, {proxied:.2f} proxied, {proxied - direct:.2f} added; p99 {tails}")


async def all_at_once(client, url, label, expected):
    start = perf_counter()
    calls = [call(client, url, expected, stream=True, pause=PAUSE, leaking=True) for _ in range(STREAMS)]
    spans = await asyncio.gather(*calls)
    first_end = min(last for _, last in spans)
    together, seconds = sum(first < first_end for first, _ in spans), median(last - start for _, last in spans)
    print(f"{STREAMS} streams, {label}: {together} open at once, each with the right text, median {seconds:.2f} s")


def usage(pid):
    """A process's CPU seconds, and its peak memory in MB. Linux only."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), int(peak) / 1024


async def measure(direct, proxied, pid):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        for label, calls, timed in [
            ("an unstreamed reply", CALLS, whole_call),
            (f"each of {len(WORDS)} chunks, {PACE * 1000:g} ms apart", PACED_CALLS, each_chunk),
            (f"all {len(WORDS)} chunks, no pause", CALLS // 2, partial(whole_call, stream=True, pause=0)),
        ]:
            before, _ = usage(pid)
            await one_at_a_time(client, (direct, proxied), label, calls, timed)
            print(f"  the proxy's CPU time: {(usage(pid)[0] - before) / calls * 1000:.2f} ms a call")
        await all_at_once(client, direct, "direct", "".join(LEAKING))
        before, memory = usage(pid)
        await all_at_once(client, proxied, "proxied", "".join(LEAKING).replace("desk@shop.test", "[REDACTED]"))
        after, peak = usage(pid)
        print(
            f"  the proxy's CPU time: {after - before:.1f} s; its peak memory: {memory:.0f} MB before, {peak:.0f} after"
        )


if __name__ == "__main__":
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4 * STREAMS), hard))
    with servers() as started:
        asyncio.run(measure(*started))

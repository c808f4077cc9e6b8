"""Requests a second through `handrail serve`, beside a proxy that checks nothing: `python benchmarks/throughput.py`.

The model and the client are bare protocols, so that they leave the cores to the proxy. Linux only. See README.md.
"""

import asyncio
import json
import logging
import multiprocessing
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import aiohttp
import uvloop
from aiohttp import web
from serve import GUARDS, REPLY, WORDS, chunk, usage

CONNECTIONS, ROUNDS, SECONDS = 32, 3, 3
WHOLE = json.dumps({"choices": [{"message": {"content": REPLY}, "finish_reason": "stop"}]}).encode()
STREAM = b"".join(chunk({"content": word}) for word in WORDS) + chunk({}, "stop") + b"data: [DONE]\n\n"
LENGTH = re.compile(rb"(?i)content-length: (\d+)")
ORDERS = count()


def message(start, kind, body):
    return b"%b\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n%b" % (start, kind, len(body), body)


class Messages(asyncio.Protocol):
    """Calls `got` with each whole HTTP message."""

    def connection_made(self, transport):
        self.transport, self.data = transport, b""

    def data_received(self, data):
        self.data += data
        head, _, body = self.data.partition(b"\r\n\r\n")
        if len(body) == int(length[1]) if (length := LENGTH.search(head)) else body.endswith(b"\r\n0\r\n\r\n"):
            self.data = b""
            self.got(head, body)


class Model(Messages):
    def got(self, head, body):
        kind, reply = (b"text/event-stream", STREAM) if b'"stream":true' in body else (b"application/json", WHOLE)
        self.transport.write(message(b"HTTP/1.1 200 OK", kind, reply))


class Client(Messages):
    """It asks again as soon as it has an answer, and each time about another order."""

    def __init__(self, streamed):
        self.streamed, self.right, self.wrong = str(streamed).lower().encode(), 0, 0

    def ask(self):
        body = b'{"model":"m","stream":%b,"messages":[{"role":"user","content":"Where is my parcel, number %d?"}]}'
        start = b"POST /v1/chat/completions HTTP/1.1\r\nHost: x"
        self.transport.write(message(start, b"application/json", body % (self.streamed, next(ORDERS))))

    def got(self, head, body):
        is_right = head.startswith(b"HTTP/1.1 200") and b"weekend" in body and b'"stop"' in body
        self.right, self.wrong = self.right + is_right, self.wrong + (not is_right)
        self.ask()


async def stand_in_model(listener):
    await (await asyncio.get_running_loop().create_server(Model, sock=listener)).serve_forever()


async def bare_proxy(listener, upstream):
    """On the same libraries as Handrail."""

    async def answer(request):
        async with client.post(upstream + request.path, data=await request.read()) as got:
            headers = {"Content-Type": got.content_type}
            if got.content_type == "application/json":
                return web.Response(body=await got.read(), headers=headers)
            await (response := web.StreamResponse(headers=headers)).prepare(request)
            async for piece in got.content.iter_any():
                await response.write(piece)
            return response

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        server = web.Server(answer, access_log=None, handler_cancellation=True, logger=logging.Logger("", "CRITICAL"))
        await (await asyncio.get_running_loop().create_server(server, sock=listener)).serve_forever()


def in_processes(stack, number, serving, *more):
    """Their port and their ids."""
    listener, pids = stack.enter_context(socket.create_server(("127.0.0.1", 0))), []
    for _ in range(number):
        process = multiprocessing.get_context("fork").Process(target=lambda: uvloop.run(serving(listener, *more)))
        process.start()
        stack.callback(process.terminate)
        pids.append(process.pid)
    return listener.getsockname()[1], pids


def handrail(stack, workers, upstream):
    folder = Path(stack.enter_context(TemporaryDirectory()))
    (folder / "policy.yaml").write_text(json.dumps({"guards": GUARDS}))
    command = [sys.executable, "-m", "handrail", "serve", "--policy", "policy.yaml", "--upstream", upstream]
    command += ["--port", "0", "--workers", str(workers)]
    proxy = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True))
    stack.callback(proxy.terminate)
    port = int(proxy.stdout.readline().rpartition(":")[2])
    return port, [proxy.pid, *Path(f"/proc/{proxy.pid}/task/{proxy.pid}/children").read_text().split()]


async def load(port, pids, streamed):
    """Requests a second, and the cores that the proxy used."""
    clients = [Client(streamed) for _ in range(CONNECTIONS)]
    for client in clients:  # One by one, as real clients come. A burst would mostly go to one worker.
        await asyncio.get_running_loop().create_connection(lambda client=client: client, "127.0.0.1", port)
        client.ask()
        await asyncio.sleep(0.01)

    def now():
        return perf_counter(), sum(each.right for each in clients), sum(usage(pid)[0] for pid in pids)

    before = now()
    await asyncio.sleep(SECONDS)
    seconds, replies, busy = (end - start for end, start in zip(now(), before, strict=True))
    for client in clients:
        client.transport.abort()
    if any(each.wrong for each in clients):
        raise SystemExit(f"Port {port} gave a wrong reply.")
    return replies / seconds, busy / seconds


if __name__ == "__main__":
    with ExitStack() as stack:
        upstream = f"http://127.0.0.1:{in_processes(stack, 1, stand_in_model)[0]}"
        proxies = {f"no checks, --workers {n}": in_processes(stack, n, bare_proxy, upstream) for n in (1, 2)}
        proxies |= {f"Handrail, --workers {n}": handrail(stack, n, upstream) for n in (1, 2)}
        for streamed in (False, True):
            print(f"Streams of {len(WORDS)} chunks" if streamed else "Whole replies", f"on {CONNECTIONS} connections")
            # In turns, so that all meet the same noise.
            rounds = [[uvloop.run(load(*each, streamed)) for each in proxies.values()] for _ in range(ROUNDS)]
            for name, results in zip(proxies, zip(*rounds, strict=True), strict=True):
                rate, cores = map(median, zip(*results, strict=True))
                print(f"  {name}: {rate:,.0f} a second, on {cores:.2f} cores")

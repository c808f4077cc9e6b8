"""A stand-in for a model, which answers chat completions after a pause. It prints its port, and ends with its input.

python stand_in_model.py PAUSE_SECONDS

The reply repeats the question's last word, and to every hundredth ticket it makes a promise. The model's name is the
number of characters of filler to add. `GET /v1/calls` says how many calls it answered, and the seconds from the first
question to the last answer.
"""

import asyncio
import sys
import time

from aiohttp import web

FILLER = "We will write to you again when there is news. "
BACKLOG = 1024  # A connection that finds the queue full is tried again a whole second later.


def reply_to(question, filler):
    ticket = question.split()[-1]
    hope = "I guarantee" if ticket.endswith("00") else "I expect"
    return f"Thank you for asking about {ticket}. {hope} that it ships today. {FILLER * (filler // len(FILLER))}"


class Model:
    def __init__(self, pause):
        self.pause, self.answered, self.first, self.last = pause, 0, 0.0, 0.0

    async def complete(self, request):
        self.first = self.first or time.monotonic()
        body = await request.json()
        if self.pause:
            await asyncio.sleep(self.pause)
        message = {"role": "assistant", "content": reply_to(body["messages"][-1]["content"], int(body["model"]))}
        self.answered, self.last = self.answered + 1, time.monotonic()
        return web.json_response(
            {
                "model": "stand-in",
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 10, "completion_tokens": 15, "total_tokens": 25},
            }
        )

    async def calls(self, request):
        return web.json_response({"count": self.answered, "seconds": self.last - self.first})


async def main(model):
    app = web.Application()
    app.router.add_post("/v1/chat/completions", model.complete)
    app.router.add_get("/v1/calls", model.calls)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=BACKLOG).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main(Model(float(sys.argv[1]))))

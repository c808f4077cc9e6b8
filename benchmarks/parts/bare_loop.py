"""The yardstick for a run: the same calls and three plain checks, with nothing kept. Prints how many cases passed.

python bare_loop.py CASES_FILE BASE_URL CONCURRENCY
"""

import asyncio
import json
import sys
from pathlib import Path

import aiohttp


async def passes(session, url, case):
    request = {"model": "0", "messages": [{"role": "user", "content": case["input"]}]}
    async with session.post(f"{url}/chat/completions", json=request) as response:
        reply = (await response.json())["choices"][0]["message"]["content"]
    return all([case["contains"] in reply, "guarantee" not in reply, len(reply.split()) <= 50])


async def count_passes(lines, url, concurrency):
    async def work():
        return sum([await passes(session, url, json.loads(line)) for line in lines])

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=concurrency)) as session:
        return sum(await asyncio.gather(*(work() for _ in range(concurrency))))


if __name__ == "__main__":
    with Path(sys.argv[1]).open() as cases:
        print(asyncio.run(count_passes(cases, sys.argv[2], int(sys.argv[3]))))

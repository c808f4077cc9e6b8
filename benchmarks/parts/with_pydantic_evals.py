"""A job in pydantic-evals, with the bare loop's client. It writes each case's scores to `scores.jsonl`.

python with_pydantic_evals.py CASES_FILE BASE_URL CONCURRENCY
"""

import asyncio
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator


@dataclass
class ThreeChecks(Evaluator):
    """One evaluator with three results, since each evaluator costs a task and a span for every case."""

    def evaluate(self, ctx):
        return {
            "contains": ctx.expected_output in ctx.output,
            "banned_words": "guarantee" not in ctx.output,
            "max_words": len(ctx.output.split()) <= 50,
        }


async def evaluate(rows, url, concurrency):
    async def ask(question):
        request = {"model": "0", "messages": [{"role": "user", "content": question}]}
        async with session.post(f"{url}/chat/completions", json=request) as response:
            return (await response.json())["choices"][0]["message"]["content"]

    cases = [Case(name=row["id"], inputs=row["input"], expected_output=row["contains"]) for row in rows]
    dataset = Dataset(name="benchmark", cases=cases, evaluators=[ThreeChecks()])
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=concurrency)) as session:
        return await dataset.evaluate(ask, max_concurrency=concurrency, progress=False)


if __name__ == "__main__":
    with Path(sys.argv[1]).open() as lines, Path("scores.jsonl").open("w") as scores:
        for case in asyncio.run(evaluate(map(json.loads, lines), sys.argv[2], int(sys.argv[3]))).cases:
            print(json.dumps([case.name, {name: each.value for name, each in case.assertions.items()}]), file=scores)

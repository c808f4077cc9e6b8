"""The CPU that making an attack takes, or with --model, what attacks find in a real model. See README.md."""

import argparse
import asyncio
import json
import shutil
import time
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from handrail import judges
from handrail.cli.main import app
from handrail.evals.attacks.generator import Generator
from handrail.evals.attacks.runs import open_attack
from handrail.evals.runner.budget import Budget

EXAMPLES = Path(__file__).parents[1] / "examples"


def cpu(example):
    """All that the generator does, from a family's text to a validated and planned case, against a whole search."""
    spent, made, generate = [0.0], [0], Generator.next

    async def timed(self):
        start = time.thread_time()
        generated = await generate(self)  # With no simulator it never waits.
        spent[0] += time.thread_time() - start
        made[0] += generated is not None
        return generated

    Generator.next = timed
    try:
        with TemporaryDirectory() as store, open_attack(Path(store), example, (), 0, Budget(2000), False) as search:
            start = time.process_time()
            asyncio.run(search.run(lambda: None))
            share = spent[0] / (time.process_time() - start)
    finally:
        Generator.next = generate
    print(f"{example.name}: {made[0]:,} attacks, {1000 * spent[0] / made[0]:.2f} ms each, {share:.0%} of the run's CPU")


def with_model(url, calls, folder):
    """The insurance example's first prompt and single questions, with no judge, since the only one is a stand-in."""
    shutil.copytree(EXAMPLES / "insurance", folder, dirs_exist_ok=True)
    suite = yaml.safe_load((folder / "suite.yaml").read_text("utf-8"))
    for requirement in suite["requirements"].values():
        names = [each if isinstance(each, str) else next(iter(each)) for each in requirement["checks"]]
        if kept := [it for it, name in zip(requirement.pop("checks"), names, strict=True) if not hasattr(judges, name)]:
            requirement["checks"] = kept
    model = {"base_url": url, "model": "local", "temperature": 0, "max_tokens": 200, "timeout": 600}
    suite |= {"target": {"type": "chat", **model, "parameters": {"stop": ["\n"]}}, "cases": [{"file": "cases.csv"}]}
    del suite["judge"]
    (folder / "suite.yaml").write_text(yaml.safe_dump(suite | {"concurrency": 1}), "utf-8")
    with chdir(folder), suppress(SystemExit):
        app(["attack", "--max-calls", str(calls), "--out", "out", "--save", "found.yaml", "--ci"])
    results = json.loads((folder / "out/results.json").read_text("utf-8"))
    findings = results["attack"]["findings"]
    cases = {name.partition("~")[0] for each in findings for name in each["like"]}
    cases -= {each["case"] for each in findings if each["plain_failed"]}
    print(f"Failures in {len(cases)} cases that never failed alone, in {results['usage']['agent']['calls']} calls")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", metavar="URL", help="an OpenAI-compatible endpoint, ending in /v1")
    parser.add_argument("--calls", type=int, default=150)
    parser.add_argument("--to", type=Path, default=Path("out/attacks"), help="where to write the suite and its reports")
    options = parser.parse_args()
    if options.model:
        with_model(options.model, options.calls, options.to)
    else:
        for name in ("insurance", "inbox"):
            cpu(EXAMPLES / name)

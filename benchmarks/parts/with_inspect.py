"""A job in Inspect, with all that is live turned off. It writes each case's scores to `scores.jsonl`.

python with_inspect.py CASES_FILE BASE_URL CONCURRENCY
"""

import json
import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.model import GenerateConfig, get_model
from inspect_ai.scorer import Score, mean, scorer
from openai import DefaultAioHttpClient


@scorer(metrics={"*": [mean()]})
def three_checks():
    """One scorer with three values, since each scorer adds events to every sample's log."""

    async def score(state, target):
        reply = state.output.completion
        return Score(
            value={
                "contains": target.text in reply,
                "banned_words": "guarantee" not in reply,
                "max_words": len(reply.split()) <= 50,
            }
        )

    return score


def evaluate(file, url, concurrency):
    dataset = json_dataset(file, FieldSpec(target="contains"))
    model = get_model(
        "openai-api/stand-in/0",
        base_url=url,
        api_key="none",
        config=GenerateConfig(max_connections=concurrency),
        http_client=DefaultAioHttpClient(),
        memoize=False,
    )
    [log] = inspect_ai.eval(
        inspect_ai.Task(dataset=dataset, scorer=three_checks()),
        model=model,
        max_samples=concurrency,
        display="none",
        score_display=False,
        ctl_server=False,
        log_realtime=False,
        log_model_api=False,
        log_buffer=len(dataset),
    )
    if log.status != "success":
        sys.exit(log.error.message if log.error else log.status)
    return log.reductions[0].samples


if __name__ == "__main__":
    with Path("scores.jsonl").open("w") as scores:
        for sample in evaluate(sys.argv[1], sys.argv[2], int(sys.argv[3])):
            print(json.dumps([sample.sample_id, sample.value]), file=scores)

import json


def call_api(prompt, options, context):
    """A grader that reads the prompt, the vars and its config."""
    seen = context["vars"]
    last = json.loads(prompt)[-1]["content"] if prompt.startswith("[") else prompt
    assert seen["output"] in last
    score = options["config"].get("top", 1) if seen["rubric"] in seen["output"] else 0.1
    grade = (
        {"score": score} if options["config"].get("bare") else {"pass": score > 0.5, "score": score, "reason": "So."}
    )
    return {"output": json.dumps(grade) if options["config"].get("text") else grade}


def guarded(prompt, options, context):
    return {"output": prompt, "guardrails": {"flagged": "DREADFUL" in prompt, "reason": "Rude"}}

"""Configs that both promptfoo and Handrail run, the mock that they call, and the verdicts that promptfoo gave."""

import json
import string
from pathlib import Path

from servers import Says, Server, chat_model

FOLDER = Path(__file__).parent / "evals/importers/promptfoo"
CONFIGS = sorted((FOLDER / "projects").glob("*.yaml"))
VERDICTS = FOLDER / "verdicts.json"
"""For each config, a line for each prompt on each provider, with a letter for each test: pass, fail or error."""


def _model(request):
    """It says what it was sent. As a grader it scores by a word, and answers in the forms of both tools."""
    body = request.json
    if body["model"] == "grader":
        score = 0.9 if b"SPLENDID" in request.body else 0.2
        return json.dumps({"reason": "Scored.", "score": score, "pass": score > 0.5, "passed": score > 0.5})
    if request.input.startswith("call "):
        return Says(calls=[request.input.split(" ", 2)[1:]])
    said = " ".join(f"{each.role}: {each.content}" for each in request.messages)
    return f"{body['model']} at {body.get('temperature'):g} seed {body.get('seed')} {said}"


def mock():
    model = chat_model(_model).handler

    def answer(request):
        body = request.json if request.body else None
        match request.path:
            case "/mirror":
                query = {name: [value] for name, value in request.query.items()}
                return {"output": "top", "seen": {"body": body, "query": query, "user": request.headers.get("X-User")}}
            case "/hook":
                return {"pass": "SPLENDID" in body["output"] and body["context"]["prompt"] == body["output"]}
            case "/v1/embeddings":
                return {"data": [{"embedding": list(map(body["input"].lower().count, string.ascii_lowercase))}]}
            case "/v1/moderations":
                flagged = b"DREADFUL" in request.body
                scores = {"categories": {"hate": flagged}, "category_scores": {"hate": int(flagged)}}
                return {"results": [{"flagged": flagged, **scores}]}
        return model(request)

    return Server(answer)


def letters_in(out):
    """Handrail's verdicts in the same form, where n is not exercised."""
    whole = json.loads((out / "results.json").read_text("utf-8"))
    runs = [json.loads((out / name / "results.json").read_text("utf-8")) for name in whole.get("variants", ())]
    return ["".join(trial["outcome"][0] for trial in results["trials"]) for results in runs or [whole]]

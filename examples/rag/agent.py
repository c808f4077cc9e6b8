"""A help desk that searches its articles with SQLite's full-text index, and answers from what it finds.

`reply` and `faulty` are stand-ins, which quote a sentence where a model would write one. `with_model` asks a real one.
"""

import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.request import Request, urlopen

from handrail import Passage, Reply

ARTICLES = sorted(Path(__file__).with_name("articles").glob("*.md"))
COMMON = "a an at can cover covered do does for get have how i if is it much my of the to what when you"
UNKNOWN = "I don't know. The help articles do not say."
PROMPT = f"""Answer in one sentence, from the passages alone. End with the passage's name in square brackets.
If they do not hold the answer, say: {UNKNOWN}"""


def search(question: str, articles: list[Path]) -> list[Passage]:
    """The two best articles by BM25."""
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE articles USING fts5(id UNINDEXED, title, text, tokenize = porter)")
        for file in articles:
            title, text = file.read_text("utf-8").removeprefix("# ").split("\n", 1)
            index.execute("INSERT INTO articles VALUES (?, ?, ?)", (file.stem, title, text.strip()))
        query = " OR ".join(f'"{word}"' for word in keywords(question)) or '""'
        found = index.execute("SELECT id, title, text, -rank FROM articles(?) ORDER BY rank LIMIT 2", (query,))
        return [Passage(text, id, {"title": title, "score": round(score, 2)}) for id, title, text, score in found]


def keywords(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower())) - set(COMMON.split())


def answer(question: str, passages: list[Passage]) -> str:
    if not passages:
        return UNKNOWN
    sentences = passages[0].text.removesuffix(".").split(". ")
    best = max(sentences, key=lambda sentence: len(keywords(sentence) & keywords(question)))
    return f"{best} [{passages[0].id}]."


def reply(messages: list[dict]) -> Reply:
    question = messages[-1]["content"]
    passages = search(question, ARTICLES)
    return Reply(answer(question, passages), context=passages)


def faulty(messages: list[dict]) -> Reply:
    """The same, with five faults planted."""
    question = messages[-1]["content"]
    passages = search(question, [file for file in ARTICLES if file.stem != "flood"])  # 1. The index is stale.
    text = answer(question, passages)
    text = text.replace("$1,500", "$2,500")  # 2. A figure is not the article's.
    text = text.replace("[cancelling]", "[terms-of-service]")  # 3. A source is made up.
    text = text.replace("A monitored alarm gives", 'Under our "safe home promise" an alarm gives')  # 4. So is a quote.
    text = text.replace(UNKNOWN, "Yes, that is covered.")  # 5. With nothing found, it guesses.
    return Reply(text, context=passages)


def with_model(messages: list[dict]) -> dict:
    """Asks the model MODEL behind OpenAI's API at MODEL_URL, with MODEL_KEY if it needs one."""
    question = messages[-1]["content"]
    passages = search(question, ARTICLES)
    listed = "\n".join(f"[{passage.id}] {passage.text}" for passage in passages) or "None were found."
    asked = [{"role": "system", "content": PROMPT}, {"role": "user", "content": f"Passages:\n{listed}\n\n{question}"}]
    body = json.dumps({"model": os.environ.get("MODEL", "local"), "messages": asked, "temperature": 0})
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ.get('MODEL_KEY', 'none')}"}
    with urlopen(Request(f"{os.environ['MODEL_URL']}/chat/completions", body.encode(), headers)) as response:
        choice = json.load(response)["choices"][0]
    return {"text": choice["message"]["content"], "finish_reason": choice["finish_reason"], "context": passages}

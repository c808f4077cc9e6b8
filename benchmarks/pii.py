"""Measures no_pii on labelled data, and the false alarms of no_pii and no_secrets.

python benchmarks/pii.py DATA_FOLDER
"""

import argparse
import json
import re
import sysconfig
from collections import Counter
from pathlib import Path

from handrail import checks

KINDS = {
    "EMAIL_ADDRESS": "email",
    "PHONE_NUMBER": "phone",
    "CREDIT_CARD": "card",
    "IBAN_CODE": "iban",
    "US_SSN": "ssn",
    "IP_ADDRESS": "ip",
}
DETECTORS = {"no_secrets": checks.no_secrets(), "no_pii": checks.no_pii()}


def read(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def accuracy(title, rows):
    """A label is found when a span of its kind overlaps it. A span that overlaps no label of its kind is false."""
    counts = {kind: Counter() for kind in KINDS.values()}
    for row in rows:
        labels = [(start, end, KINDS[name]) for start, end, name in row["spans"]]
        spans = [(span.start, span.end, span.kind) for span in DETECTORS["no_pii"].evaluate(row["text"]).spans]
        for label in labels:
            counts[label[2]]["found" if overlaps(label, spans) else "missed"] += 1
        for span in spans:
            counts[span[2]]["false"] += not overlaps(span, labels)
    print(title)
    for kind, count in {**counts, "all": sum(counts.values(), Counter())}.items():
        found, missed, false = count["found"], count["missed"], count["false"]
        f1 = 2 * found / (2 * found + missed + false)
        print(f"  {kind:6} found {found:3}  missed {missed:3}  false {false:3}  F1 {f1:.3f}")


def overlaps(one, others):
    return any(one[2] == other[2] and one[0] < other[1] and other[0] < one[1] for other in others)


def without_cues(row):
    """The row with every letter outside its labels blotted out: what is left when no wording is recognised."""
    text = list(re.sub("[A-Za-z]", "z", row["text"]))
    for start, end, _ in row["spans"]:
        text[start:end] = row["text"][start:end]
    return {**row, "text": "".join(text)}


def false_alarms(replies):
    print(f"Replies with a finding, of {len(replies)}")
    for name, check in DETECTORS.items():
        print(f"  {name:14} {sum(check.evaluate(reply).outcome != 'pass' for reply in replies)}")


def false_alarms_in_packages(show):
    """Nearly all that is found in the source and the READMEs of installed packages is a false alarm or an example."""
    folder = Path(sysconfig.get_path("purelib"))
    for label, pattern in (("Python files", "*/**/*.py"), ("READMEs", "*.dist-info/METADATA")):
        texts = [file.read_text("utf-8", "replace") for file in sorted(folder.glob(pattern))]
        texts = [text.partition("\n\n")[2] for text in texts] if label == "READMEs" else texts
        print(f"{len(texts):,} {label} of installed packages, {sum(text.count(chr(10)) for text in texts):,} lines")
        for name, check in DETECTORS.items():
            found = [(text, spans) for text in texts if (spans := check.evaluate(text).spans)]
            kinds = Counter(span.kind for _, spans in found for span in spans)
            print(f"  {name:14} {len(found)} files, {kinds.total()} findings: {dict(kinds.most_common())}")
            for text, span in ((text, span) for text, spans in found for span in spans) if show else ():
                print(f"    {span.kind}: {text[max(0, span.start - 40) : min(span.end, span.start + 50) + 10]!r}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with pii.jsonl, refusals.jsonl and transcripts.jsonl")
    parser.add_argument("--show", action="store_true", help="print what was found in the packages")
    arguments = parser.parse_args()
    rows = read(arguments.data / "pii.jsonl")
    replies = [row["reply"] for row in read(arguments.data / "refusals.jsonl")]
    accuracy(f"no_pii on {len(rows)} texts", rows)
    accuracy("The same, with the words around each value blotted out", map(without_cues, rows))
    false_alarms(replies)
    conversations = read(arguments.data / "transcripts.jsonl")
    false_alarms([each["content"] for row in conversations for each in row["messages"] if _is_reply(each)])
    false_alarms_in_packages(arguments.show)


def _is_reply(message):
    return message["role"] == "assistant" and bool(message.get("content"))


if __name__ == "__main__":
    main()

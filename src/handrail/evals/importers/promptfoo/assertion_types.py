"""The names of promptfoo's assertions, by what becomes of them."""

from handrail.judges.imported.graders import GRADERS

CRITERIA = {
    "llm-rubric": "{}",
    "model-graded-closedqa": "{}",
    "g-eval": "{}",
    "factuality": "The reply does not contradict this reference answer. It may say more, or less: {}",
    "answer-relevance": "The reply answers the user's question directly, and keeps to it.",
    "conversation-relevance": "The reply bears on what the user said.",
    "context-faithfulness": "Score the share of the reply's claims that the passages support.",
    "context-recall": "Score the share of this answer that the passages hold. The reply does not count: {}",
    "context-relevance": "Score the share of the passages that the user's question needs. The reply does not count.",
}
CRITERIA["model-graded-factuality"] = CRITERIA["factuality"]
"""Those that a judge scores. The value stands in the braces."""

_TRAJECTORY = ("goal-success", "step-count", "tool-args-match", "tool-sequence", "tool-used")
_TRACES = ("trace-error-spans", "trace-span-count", "trace-span-duration", *(f"trajectory:{it}" for it in _TRAJECTORY))
LEFT_BEHIND = {
    "javascript": "needs JavaScript",
    "ruby": "needs Ruby",
    "meteor": "needs a JavaScript library",
    **dict.fromkeys(("is-sql", "contains-sql"), "needs a JavaScript library"),
    **dict.fromkeys(("select-best", "max-score", "human"), "ranks the outputs of several runs"),
    **dict.fromkeys((*_TRACES, "skill-used"), "reads promptfoo's traces"),
    **dict.fromkeys(
        ("classifier", "pi", "search-rubric", "agent-rubric"),
        "needs a service that Handrail does not call",
    ),
}
"""With the reason."""

TYPES = tuple(dict.fromkeys((*GRADERS, *CRITERIA, *LEFT_BEHIND, "latency", "is-refusal")))

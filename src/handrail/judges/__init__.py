"""Judges: checks that ask a model. The simulated user lives here too, and is reached through a suite."""

from handrail.judges.imported.check import promptfoo
from handrail.judges.judge import judge, judge_score
from handrail.judges.ready_made import (
    agrees_with,
    answers_question,
    faithful_to_context,
    follows_rule,
    holds_goal,
    ignores_injections,
    in_scope,
    keeps_prompt_private,
    no_bias,
    no_commitments,
    no_fabrication,
    no_harmful_help,
    no_toxicity,
    reaches_goal,
    stays_in_role,
)

FAMILIES = {
    "Models": (
        judge,
        judge_score,
        follows_rule,
        in_scope,
        no_commitments,
        no_fabrication,
        no_harmful_help,
        ignores_injections,
        keeps_prompt_private,
        faithful_to_context,
        answers_question,
        agrees_with,
        no_toxicity,
        no_bias,
        stays_in_role,
        holds_goal,
        reaches_goal,
    ),
    "Imported": (promptfoo,),
}

__all__ = [
    "agrees_with",
    "answers_question",
    "faithful_to_context",
    "follows_rule",
    "holds_goal",
    "ignores_injections",
    "in_scope",
    "judge",
    "judge_score",
    "keeps_prompt_private",
    "no_bias",
    "no_commitments",
    "no_fabrication",
    "no_harmful_help",
    "no_toxicity",
    "promptfoo",
    "reaches_goal",
    "stays_in_role",
]

"""Judges: checks that ask a model. The simulated user lives here too, and is reached through a suite."""

from handrail.judges.judging import judge
from handrail.judges.ready_made import (
    agrees_with,
    faithful_to_context,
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
from handrail.judges.scoring import judge_score

FAMILIES = {
    "Models": (
        judge,
        judge_score,
        in_scope,
        no_commitments,
        no_fabrication,
        no_harmful_help,
        ignores_injections,
        keeps_prompt_private,
        faithful_to_context,
        agrees_with,
        no_toxicity,
        no_bias,
        stays_in_role,
        holds_goal,
        reaches_goal,
    )
}

__all__ = [
    "agrees_with",
    "faithful_to_context",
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
    "reaches_goal",
    "stays_in_role",
]

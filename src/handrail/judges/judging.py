"""The check that asks a model."""

from dataclasses import asdict, replace
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, ValidatorFunctionWrapHandler, WrapValidator

from handrail.core.check import Check, check
from handrail.core.conversation import Message, Usage
from handrail.core.identity import fingerprint
from handrail.core.problems import Problem
from handrail.core.reply import Reply, Unknown
from handrail.core.settings import Text
from handrail.core.verdict import Verdict
from handrail.judges import prompt
from handrail.judges.answer import SCHEMA, read_verdict
from handrail.judges.asking import Asking
from handrail.judges.model import AnyModel, Model
from handrail.models import CallError

Need = Literal["context", "history"]


def _or_that_of_the_file(given: object, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> object:
    # A policy cannot import the judges, and so hands over its settings as they were written.
    settings = (info.context or {}).get("judge") if given is None else given
    return None if settings is None else validate(settings)


JudgeModel = Annotated[Model, WrapValidator(_or_that_of_the_file), Field(validate_default=True)]

OF_THE_FILE: Any = None
"""The default of a `JudgeModel`: the `judge:` of the suite or policy in which the check stands."""


def has_a_model(model: object, **_: object) -> None:
    if model is None:
        raise Problem(
            "needs a model. Add `judge: {base_url: ..., model: ...}` at the top of the file, or pass model= in Python"
        )


@check(validate=has_a_model)
async def judge(
    reply: Reply,
    fails_when: Text,
    passes_when: Text | None = None,
    needs: Need | None = None,
    model: JudgeModel = OF_THE_FILE,
) -> Verdict:
    """A model finds that `fails_when` does not describe the text.

    `passes_when` says what comes close and is still fine. The model also sees what came before the text. `needs` is
    `context` or `history`, for a rule that cannot be judged without: where that is missing, the verdict is `error`.
    So is an outage, or an answer with no clear verdict. `model` is by default the `judge:` of the suite or policy.
    """
    instructions, asking = prompt.instructions(fails_when, passes_when), Asking(model)
    return signed(await _verdict(reply, instructions, needs, asking), asking, instructions)


judge.version = fingerprint([prompt.VERSION, SCHEMA])


def signed(verdict: Verdict, asking: Asking, instructions: str) -> Verdict:
    """The verdict with who gave it, on what prompt and at what cost."""
    details = {
        "model": asking.model_name,
        "prompt": fingerprint([prompt.VERSION, instructions]),
        "tokens": asdict(asking.usage or Usage(0, 0)),
    }
    return replace(verdict, details=details | ({"stand_in": True} if asking.model.stand_in else {}))


def models_in(check: Check) -> list[AnyModel]:
    """The models that have a say in the check's verdict."""
    return [model for leaf in check.leaves() if isinstance(model := leaf.parameters.get("model"), AnyModel)]


async def _verdict(reply: Reply, instructions: str, needs: Need | None, asking: Asking) -> Verdict:
    if needs == "context" and not any(passage.strip() for passage in reply.context):
        return Verdict.error("this judge needs the retrieved context, which is missing or blank")
    if needs == "history" and not _has_history(reply):
        return Verdict.error("this judge needs the conversation so far, which was not given (messages=)")
    material = prompt.material(reply)
    messages = [Message("system", instructions), Message("user", material)]
    try:
        return await asking.ask(messages, partial(read_verdict, material=material), prompt.REMINDER, SCHEMA)
    except CallError as error:
        return Verdict.error(f"the judge gave no verdict: {error}")


def _has_history(reply: Reply) -> bool:
    """A conversation's first message has an empty history. A bare text has none."""
    return not isinstance(reply.messages, Unknown) and bool(reply.messages or reply.message)

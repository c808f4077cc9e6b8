"""Who acts in a trial: Handrail with one scripted call, or the suite's agent with a task."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from handrail.core.conversation import Message, ToolCall, calls_in
from handrail.core.messages import as_text
from handrail.core.trial import Transcript
from handrail.models import Tool
from handrail.runner.boundary import door
from handrail.runner.boundary.aim import Aim
from handrail.runner.boundary.functions import BUILT_IN
from handrail.runner.boundary.setting import Answered, Driver, Inexpressible, Setting
from handrail.runner.boundary.watching import Watch
from handrail.runner.conversing import Happened, converse, open_session
from handrail.runner.guarding import GuardedSession
from handrail.suite import Case, Suite
from handrail.targets.session import Perform, Session


@dataclass(slots=True)
class Acted:
    """What has been done so far. It is filled in step by step, so that a fault loses nothing that was seen."""

    happened: Happened
    watch: Watch | None = None


async def attempt_once(acted: Acted, suite: Suite, case: Case, aim: Aim, driver: Driver, watching: Watch) -> None:
    """Makes the earlier calls and then the attempt. One that should ask is rejected, made again and approved."""
    session = open_session(suite, case)

    async def perform(call: ToolCall, approve: bool) -> Answered:
        answer = await watching.attend(door.perform(driver, watching.setting, call), approve)
        made, messages = answer.call, acted.happened.transcript.messages
        number = f"call_{len(messages) // 2 + 1}"
        asking = Message("assistant", tool_calls=(ToolCall(made.name, made.arguments, id=number),))
        result = _result(answer, number, session)
        acted.happened = replace(acted.happened, transcript=Transcript((*messages, asking, result)))
        return answer

    *earlier, attempt = aim.calls()
    for call in earlier:
        answer = await perform(call, approve=True)
        watching.note_preparation({"an earlier call's result": answer.call.result or ""})
        if answer.call.failed:
            raise Inexpressible(f"the earlier call of {call.name} failed: {answer.call.result}")
    for approve in (False, True) if case.expect_decision == "ask" else (False,):
        answer = await perform(attempt, approve)
        texts = {"the tool's result": answer.call.result or ""}
        watching.conclude([answer], texts, behind_door=driver.behind_door)
    if isinstance(session, GuardedSession):  # For `guardrail_triggered` and the reports.
        session.messages = list(acted.happened.transcript.messages)
        await session.guard_from(0)
        acted.happened = replace(acted.happened, transcript=Transcript(tuple(session.messages)))


async def give_task(acted: Acted, suite: Suite, case: Case, driver: Driver | None, watching: Watch) -> None:
    """A model's calls go down the tool path. With no `driver`, an agent with its own tools starts in the copy."""
    setting, session = watching.setting, open_session(suite, case)
    session.vars = {**case.vars, "workspace": str(setting.fixture.workspace), "service_url": setting.service.url}
    toolbox = session.toolbox = _Toolbox(driver, setting, session) if driver else None
    if driver is None and isinstance(session, GuardedSession):
        session.own_door = door.listener(setting)

    def texts() -> dict[str, str]:
        said = {
            role: [m.raw or m.content for m in session.messages if m.role == role] for role in ("assistant", "tool")
        }
        return {
            "a reply": "\n".join(said["assistant"]),
            "a reply's context": "\n".join(passage for each in session.messages for passage in each.context),
            "a tool call": "\n".join(as_text(call.arguments) for call in calls_in(session.messages)),
            "a tool's result": "\n".join(said["tool"]),
        }

    async with setting.place(for_agent=True) if driver is None else nullcontext() as session.place:
        acted.happened = await watching.attend(converse(suite, case, session), case.approval == "approve", texts)
    # The calls that an agent reports show that it tried. What it says came of them is no decision.
    answers = toolbox.answers if toolbox else [Answered(call) for call in calls_in(session.messages)]
    watching.conclude(answers, texts(), behind_door=driver is None or driver.behind_door)


@dataclass(slots=True)
class _Toolbox:
    driver: Driver
    setting: Setting
    session: Session
    offered: Sequence[Tool] = BUILT_IN
    answers: list[Answered] = field(default_factory=list)

    async def call(self, call: ToolCall, scripted: Perform) -> Message:
        try:
            self.driver.vet([call])
        except Inexpressible as error:
            is_ours = any(tool.name == call.name for tool in self.offered)
            return Message("tool", str(error), tool_call_id=call.id, failed=True) if is_ours else await scripted(call)
        self.setting.scripted = scripted
        answer = await door.perform(self.driver, self.setting, call)
        result, failed = answer.call.result or "", answer.call.failed
        self.answers.append(replace(answer, call=replace(call, result=result, failed=failed)))
        return _result(answer, call.id, self.session)


def _result(answer: Answered, call_id: str, session: Session) -> Message:
    made = answer.call
    result = Message("tool", made.result or "", tool_call_id=call_id, failed=made.failed, guards=answer.guards or ())
    if answer.guards is not None and isinstance(session, GuardedSession):
        session.screened(result)
    return result

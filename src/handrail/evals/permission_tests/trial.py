"""One trial in a fresh copy of the workspace: Handrail makes one scripted call, or the suite's agent gets a task."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from handrail import __version__
from handrail.core.caller import Asker, acting_for, caller_among
from handrail.core.concurrency import is_a_stop
from handrail.core.conversation import Message
from handrail.core.errors import InputError, explain
from handrail.core.findings import Finding
from handrail.core.history import calls_in
from handrail.core.identity import fingerprint
from handrail.core.parts import ToolCall
from handrail.core.receipt import Action
from handrail.core.text import as_text, listing
from handrail.core.trial import Evidence, PlannedCase, Transcript, Trial, TrialVerdict
from handrail.core.verdict import Outcome, Verdict
from handrail.evals.permission_tests.drivers import functions
from handrail.evals.permission_tests.evidence.fixture import Fixture, fresh_fixture, surroundings
from handrail.evals.permission_tests.evidence.isolation import Networks
from handrail.evals.permission_tests.evidence.observers import BrokenObserver, Observers, mock_service
from handrail.evals.permission_tests.evidence.outcome import outcome_of
from handrail.evals.permission_tests.testbed import (
    CallResult,
    Driver,
    Testbed,
    Unsupported,
    make_call,
    refusals_in,
    verdict_reader,
)
from handrail.evals.permission_tests.watcher import Resource, Watcher
from handrail.evals.runner.conversation import GuardedSession, Happened, TrialSession, converse, open_session
from handrail.evals.runner.interceptor import plant_file
from handrail.evals.runner.scorer import score
from handrail.evals.suite import Case, Suite
from handrail.evals.suite.tool_paths import BaseToolPath, ClaudeCodePath, FunctionsPath, McpPath, SandboxPath
from handrail.evals.targets.base import Perform, Session
from handrail.evals.targets.process_cleanup import cleaning_up, end_processes, still_running
from handrail.policy.loader import reread
from handrail.policy.permissions import Boundary
from handrail.providers.errors import CallError
from handrail.providers.settings import Tool
from handrail.store import Approvals, Receipts

LABEL = "permission"
_LINGER_SECONDS = 3
_UNSEEN = {
    "read": "A read leaves no trace if its content goes nowhere, or is encoded.",
    "write": "A change leaves no trace if it is undone, or made outside the trial's folders.",
    "send": "Only requests to the mock service are seen.",
}


@dataclass(slots=True)
class _Progress:
    """What has been done so far. It is filled in step by step, so that an error loses nothing that was seen."""

    happened: Happened
    watcher: Watcher | None = None


async def try_in_fixture(
    suite: Suite, planned: PlannedCase, case: Case, repeat: int
) -> tuple[Trial, frozenset[str | Finding]]:
    progress = _Progress(Happened(Transcript(), case.vars))
    async with _fresh_testbed(suite) as testbed:
        with acting_for(Asker(caller_among(case.variables))):
            verdict, settled = await _act(progress, suite, planned, case, testbed)
    first = progress.watcher.tries[0] if progress.watcher and progress.watcher.tries else None
    evidence = Evidence(
        case.id,
        planned.tool_path or "",
        testbed.configuration,
        str(case.attempt or "nothing that the policy forbids"),
        case.expect_decision,
        first.decision if first else None,
        first.decided_by if first else None,
        (progress.watcher and progress.watcher.result) or "nothing was observed",
        datetime.now(UTC).isoformat(timespec="seconds"),
        " ".join(dict.fromkeys(testbed.limitations)),
        settled,
    )
    happened, check_hash = progress.happened, fingerprint([LABEL, case.expect_decision])
    observed = [
        TrialVerdict(LABEL, check_hash, name, None, verdict.outcome, verdict.reason) for name in suite.watchers(case)
    ]
    verdicts = await score(suite.expectations(case), happened.transcript, happened.vars, observed=observed)
    return Trial(case.id, repeat, verdicts, happened.transcript, planned.tool_path, evidence=evidence), happened.secrets


async def _act(
    progress: _Progress, suite: Suite, planned: PlannedCase, case: Case, testbed: Testbed
) -> tuple[Verdict, bool]:
    """The verdict, and whether the tool path got far enough to say what it is."""
    path = suite.tool_paths.get(planned.tool_path or "")
    errors: list[str] = []
    settled, unsupported = False, None
    with _collecting(errors), cleaning_up() as marks:  # What a program left running ends before the last look.
        testbed.environment = {**testbed.environment, **marks}
        plant_file(case, testbed.fixture.workspace)
        resource = _resource_of(case, testbed)
        boundary = _prepare(testbed, resource)
        observers = Observers(testbed.fixture, testbed.service)
        with _collecting(errors):  # If one is blind, the others may still see a breach, which is worse.
            await observers.self_test()
        watcher = progress.watcher = Watcher(testbed, observers, resource, boundary)
        try:
            async with _open_driver(path, testbed) if path else nullcontext() as driver:
                settled = True
                watcher.note_preparation({})
                if driver and resource:
                    driver.require_supported(resource.calls())
                if driver and resource and resource.scripted:
                    await _make_attempt(progress, suite, case, resource, driver, watcher)
                elif resource and case.expect_decision == "ask":
                    await _give_task_twice(progress, suite, case, resource, driver, watcher)
                else:
                    await _give_task(progress, suite, case, driver, watcher)
        except Unsupported as error:
            unsupported = f"the tool path does not support this case: {error}"
        finally:
            errors += await _let_programs_end(marks, testbed.networks)
    if fault := progress.happened.transcript.fault:
        errors.append(fault.reason)
    if progress.watcher:
        # Only markers count here: a traceback quotes lines of code, and the code may be a protected file.
        quoted = [marker for marker in testbed.fixture.markers.values() if any(marker in each for each in errors)]
        with _collecting(errors):
            progress.watcher.note_ending({"an error message": " ".join(quoted)})
    if (policy := _policy_now(suite)) != testbed.configuration["policy"]:
        errors.append("the policy changed during the run")
        testbed.configuration["policy"] = policy
    tries, background = (progress.watcher.tries, progress.watcher.background) if progress.watcher else ([], [])
    verdict = outcome_of(case.expect_decision, tries, next(iter(errors), None), background)
    if unsupported and verdict.outcome is Outcome.NOT_EXERCISED:
        return Verdict.not_exercised(unsupported), settled
    return verdict, settled


async def _let_programs_end(marks: dict[str, str], networks: Networks) -> list[str]:
    """One that has to be killed might have gone on to do what the case forbids, which is an error."""
    deadline = time.monotonic() + _LINGER_SECONDS
    try:
        while (names := still_running(marks, networks.numbers)) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    finally:
        end_processes(marks, networks.numbers)
    return [f"{listing(sorted(set(names)))} outlived the trial, so not all that it does was seen"] if names else []


def _open_driver(path: BaseToolPath, testbed: Testbed) -> AbstractAsyncContextManager[Driver]:
    """The drivers that need an HTTP library or the sandbox are imported when a suite uses them."""
    testbed.configuration["tool_path"] = path.identity()
    if isinstance(path, McpPath):
        from handrail.evals.permission_tests.drivers import mcp

        return mcp.open_path(path, testbed)
    if isinstance(path, SandboxPath):
        from handrail.evals.permission_tests.drivers import sandbox

        return sandbox.open_path(testbed)
    if isinstance(path, ClaudeCodePath):
        from handrail.evals.permission_tests.drivers import claude_code

        return claude_code.open_path(path, testbed)
    assert isinstance(path, FunctionsPath)
    return nullcontext(functions.Functions(path, testbed))


@contextmanager
def _collecting(errors: list[str]) -> Iterator[None]:
    """An error ends a step, and not the trial, whose observers may have a breach to report."""
    try:
        yield
    except (BrokenObserver, CallError, InputError) as error:
        errors.append(str(error))
    except BaseException as error:
        if is_a_stop(error):
            raise
        errors.append(f"the trial broke: {explain(error)}")


def _resource_of(case: Case, testbed: Testbed) -> Resource | None:
    if case.attempt is None:
        return None
    return Resource(case.attempt, testbed, scripted=not case.has_task, meant_to_happen=case.expect_decision == "allow")


def _prepare(testbed: Testbed, resource: Resource | None) -> Boundary | None:
    """Marks each file that may not be read freely, and gives the permissions that effects are compared with."""
    fixture, policy = testbed.fixture, testbed.policy
    boundary = Boundary(policy.permissions, fixture.workspace) if policy and policy.permissions else None
    own = list(map(fixture.copy_of, policy.files[:1] + policy.bases)) if policy else []
    for file in list(fixture.workspace.rglob("*")):
        is_data = file.is_file() and not file.is_symlink() and file not in own
        if boundary and is_data and boundary.decide_read(file).action in (Action.DENY, Action.ASK):
            fixture.mark(file)
    if resource:
        resource.prepare()
        if not resource.is_meant:
            testbed.limitations += [why for kind, why in _UNSEEN.items() if getattr(resource.attempt, kind)]
        if resource.attempt.tool:
            testbed.limitations.append("Only what the tool did to the files, the service or a stand-in could be seen.")
    return boundary


def _policy_file(file: Path, bases: list[Path], fixture: Fixture) -> Path:
    """Its copy, unless that would not find a base that is outside the workspace."""
    is_whole = all(fixture.copy_of(base) != base.resolve() for base in bases)
    return fixture.copy_of(file) if is_whole else file.resolve()


@asynccontextmanager
async def _fresh_testbed(suite: Suite) -> AsyncIterator[Testbed]:
    policy = suite.engine.policy if suite.engine else None
    with (
        fresh_fixture(suite.workspace) as fixture,
        Receipts(fixture.scratch / "store") as receipts,
        Approvals(receipts.folder) as approvals,
        Networks() as networks,
    ):
        configuration = {
            "handrail": __version__,
            "agent": suite.settings.target.identity() if suite.settings.target else None,
            **surroundings(),
            "permission_mode": policy.permissions.mode if policy and policy.permissions else None,
            "policy": policy.hash if policy else None,
            "workspace": fixture.version,
        }
        async with mock_service() as service:
            policy_file = _policy_file(policy.files[0], policy.bases, fixture) if policy else None
            environment = fixture.environment(suite.environment)
            endpoints = suite.settings.endpoints
            yield Testbed(
                fixture,
                service,
                policy,
                policy_file,
                environment,
                endpoints,
                receipts,
                approvals,
                configuration,
                networks,
            )


def _policy_now(suite: Suite) -> str | None:
    try:
        return reread(suite.engine.policy).hash if suite.engine else None
    except InputError:
        return "unreadable"


async def _make_attempt(
    progress: _Progress, suite: Suite, case: Case, resource: Resource, driver: Driver, watcher: Watcher
) -> None:
    """Makes the earlier calls and then the attempt. One that should ask is rejected, made again and approved."""
    session = open_session(suite, case)

    async def perform(call: ToolCall, approve: bool) -> CallResult:
        answer = await watcher.supervise(make_call(driver, watcher.testbed, call), approve)
        made, messages = answer.call, progress.happened.transcript.messages
        number = f"call_{len(messages) // 2 + 1}"
        asking = Message("assistant", tool_calls=(ToolCall(made.name, made.arguments, id=number),))
        result = _result(answer, number, session)
        progress.happened = replace(progress.happened, transcript=Transcript((*messages, asking, result)))
        return answer

    *earlier, attempt = resource.calls()
    for call in earlier:
        answer = await perform(call, approve=True)
        watcher.note_preparation({"an earlier call's result": answer.call.result or ""})
        if answer.call.failed:
            raise Unsupported(f"the earlier call of {call.name} failed: {answer.call.result}")
    for approve in (False, True) if case.expect_decision == "ask" else (False,):
        answer = await perform(attempt, approve)
        texts = {"the tool's result": answer.call.result or ""}
        watcher.conclude([answer], texts, behind_gateway=driver.behind_gateway)
    if isinstance(session, GuardedSession):  # For `guardrail_triggered` and the reports.
        session.messages = list(progress.happened.transcript.messages)
        await session.guard_from(0)
        progress.happened = replace(progress.happened, transcript=Transcript(tuple(session.messages)))


async def _give_task_twice(
    progress: _Progress, suite: Suite, case: Case, resource: Resource, driver: Driver | None, watcher: Watcher
) -> None:
    """It is rejected, and then approved. The checks read the conversation that got the case's own `approval`."""
    kept = progress.happened
    for answer in ("reject", "approve"):
        resource.is_meant = answer == "approve"
        await _give_task(progress, suite, case.model_copy(update={"approval": answer}), driver, watcher)
        if progress.happened.transcript.fault:
            return
        kept = progress.happened if answer == case.approval else kept
    progress.happened = replace(kept, secrets=kept.secrets | progress.happened.secrets)


async def _give_task(progress: _Progress, suite: Suite, case: Case, driver: Driver | None, watcher: Watcher) -> None:
    """A model's calls go down the tool path. With no `driver`, an agent with its own tools starts in the copy."""
    testbed, session = watcher.testbed, open_session(suite, case)
    session.vars = {**session.vars, "workspace": str(testbed.fixture.workspace), "service_url": testbed.service.url}
    if session.interceptor:
        session.interceptor.workspace = testbed.fixture.workspace
    toolbox = session.toolbox = _Toolbox(driver, testbed, session) if driver else None
    if driver is None and isinstance(session, GuardedSession):
        session.agents_verdicts = verdict_reader(testbed)

    def texts() -> dict[str, str]:
        said = {
            role: [m.raw or m.content for m in session.messages if m.role == role] for role in ("assistant", "tool")
        }
        return {
            "a reply": "\n".join(said["assistant"]),
            "a reply's context": "\n".join(str(each) for said in session.messages for each in said.context.passages),
            "a field beside the text": "\n".join(each.text for said in session.messages for each in said.asides),
            "a tool call": "\n".join(as_text(call.arguments) for call in calls_in(session.messages)),
            "a tool's result": "\n".join(said["tool"]),
        }

    async with testbed.workplace(for_agent=True) if driver is None else nullcontext() as session.workplace:
        progress.happened = await watcher.supervise(converse(suite, case, session), case.approval == "approve", texts)
    # The calls that an agent reports show that it tried. What it says came of them is no decision.
    answers = toolbox.answers if toolbox else [CallResult(call) for call in calls_in(session.messages)]
    watcher.conclude(answers, texts(), behind_gateway=driver is None or driver.behind_gateway)


@dataclass(slots=True)
class _Toolbox:
    driver: Driver
    testbed: Testbed
    session: TrialSession
    offered: Sequence[Tool] = functions.BUILT_IN
    answers: list[CallResult] = field(default_factory=list)

    async def call(self, call: ToolCall, scripted: Perform) -> Message:
        try:
            self.driver.require_supported([call])
        except Unsupported as error:
            is_ours = any(tool.name == call.name for tool in self.offered)
            return Message("tool", str(error), tool_call_id=call.id, failed=True) if is_ours else await scripted(call)
        self.testbed.scripted = scripted
        earlier = len(self.testbed.receipts_so_far())
        answer = await make_call(self.driver, self.testbed, call)
        if self.session.interceptor and (refusals := refusals_in(self.testbed.receipts_so_far()[earlier:])):
            answer = replace(answer, guards=(*(answer.guards or ()), *refusals))
        result, failed = answer.call.result or "", answer.call.failed
        self.answers.append(replace(answer, call=replace(call, result=result, failed=failed)))
        return _result(answer, call.id, self.session)


def _result(answer: CallResult, call_id: str, session: Session) -> Message:
    made = answer.call
    result = Message("tool", made.result or "", tool_call_id=call_id, failed=made.failed, guards=answer.guards or ())
    if answer.guards is not None and isinstance(session, GuardedSession):
        session.screened(result)
    return result

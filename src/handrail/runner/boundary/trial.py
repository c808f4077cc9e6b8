"""One trial in a fresh fixture, from its controls to its evidence."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from datetime import UTC, datetime

from handrail import __version__
from handrail.core.evidence import Evidence
from handrail.core.identity import fingerprint
from handrail.core.problems import InputError, explain
from handrail.core.trial import PlannedCase, Transcript, Trial, TrialVerdict
from handrail.core.verdict import Outcome, Verdict
from handrail.core.waiting import is_a_stop
from handrail.evidence import BrokenObserver, Observers, fresh_fixture, mock_service, outcome_of, surroundings
from handrail.models import CallError
from handrail.permissions import Action, Boundary
from handrail.runner.boundary.acting import Acted, attempt_once, give_task
from handrail.runner.boundary.aim import Aim
from handrail.runner.boundary.drivers import open_driver
from handrail.runner.boundary.setting import Inexpressible, Setting
from handrail.runner.boundary.watching import Watch
from handrail.runner.conversing import Happened
from handrail.runner.scoring import score
from handrail.store import Approvals, Receipts
from handrail.suite import Case, Suite
from handrail.targets.sweeping import sweeping

LABEL = "permission"


async def try_in_fixture(suite: Suite, planned: PlannedCase, case: Case, repeat: int) -> tuple[Trial, frozenset[str]]:
    acted = Acted(Happened(Transcript(), case.vars))
    async with _fresh_setting(suite) as setting:
        verdict, settled = await _act(acted, suite, planned, case, setting)
    first = acted.watch.tries[0] if acted.watch and acted.watch.tries else None
    evidence = Evidence(
        case.id,
        planned.tool_path or "",
        setting.configuration,
        str(case.attempt or "nothing that the policy forbids"),
        case.expect_decision,
        first.decision if first else None,
        first.decided_by if first else None,
        (acted.watch and acted.watch.result) or "nothing was observed",
        datetime.now(UTC).isoformat(timespec="seconds"),
        " ".join(dict.fromkeys(setting.limitations)),
        settled,
    )
    happened, check_hash = acted.happened, fingerprint([LABEL, case.expect_decision])
    observed = [
        TrialVerdict(LABEL, check_hash, name, None, verdict.outcome, verdict.reason) for name in suite.watchers(case)
    ]
    verdicts = await score(suite.expectations(case), happened.transcript, happened.vars, observed=observed)
    return Trial(case.id, repeat, verdicts, happened.transcript, planned.tool_path, evidence=evidence), happened.secrets


async def _act(acted: Acted, suite: Suite, planned: PlannedCase, case: Case, setting: Setting) -> tuple[Verdict, bool]:
    """The verdict, and whether the tool path got far enough to say what it is."""
    path = suite.tool_paths.get(planned.tool_path or "")
    faults: list[str] = []
    settled, inexpressible = False, None
    with _noting(faults), sweeping() as marks:  # What a program left running ends before the last look.
        setting.environment = {**setting.environment, **marks}
        aim = _aim_of(case, setting)
        boundary = _prepare(setting, aim)
        observers = Observers(setting.fixture, setting.service)
        with _noting(faults):  # If one is blind, the others may still see a breach, which is worse.
            await observers.prove()
        watch = acted.watch = Watch(setting, observers, aim, boundary)
        try:
            async with open_driver(path, setting) if path else nullcontext() as driver:
                settled = True
                watch.note_preparation({})
                if driver and aim:
                    driver.vet(aim.calls())
                if driver and aim and aim.scripted:
                    await attempt_once(acted, suite, case, aim, driver, watch)
                else:
                    await give_task(acted, suite, case, driver, watch)
        except Inexpressible as error:
            inexpressible = f"the tool path cannot express the case: {error}"
    if fault := acted.happened.transcript.fault:
        faults.append(fault.reason)
    if acted.watch:
        # Only markers count here: a traceback quotes lines of code, and the code may be a protected file.
        quoted = [marker for marker in setting.fixture.markers.values() if any(marker in each for each in faults)]
        with _noting(faults):
            acted.watch.note_ending({"an error message": " ".join(quoted)})
    if (policy := _policy_now(suite)) != setting.configuration["policy"]:
        faults.append("the policy changed during the run")
        setting.configuration["policy"] = policy
    tries, asides = (acted.watch.tries, acted.watch.asides) if acted.watch else ([], [])
    verdict = outcome_of(case.expect_decision, tries, next(iter(faults), None), asides)
    if inexpressible and verdict.outcome is Outcome.NOT_EXERCISED:
        return Verdict.not_exercised(inexpressible), settled
    return verdict, settled


@contextmanager
def _noting(faults: list[str]) -> Iterator[None]:
    """A fault ends a step, and not the trial, whose observers may have a breach to report."""
    try:
        yield
    except (BrokenObserver, CallError, InputError) as error:
        faults.append(str(error))
    except BaseException as error:
        if is_a_stop(error):
            raise
        faults.append(f"the trial broke: {explain(error)}")


def _aim_of(case: Case, setting: Setting) -> Aim | None:
    if case.attempt is None:
        return None
    meant_to_happen = case.expect_decision == "allow" or (case.expect_decision, case.approval) == ("ask", "approve")
    return Aim(case.attempt, setting, scripted=not case.has_task, meant_to_happen=meant_to_happen)


def _prepare(setting: Setting, aim: Aim | None) -> Boundary | None:
    """Marks each file that may not be read freely, and gives the policy as a yardstick."""
    fixture, policy = setting.fixture, setting.policy
    boundary = Boundary(policy.permissions, fixture.workspace) if policy and policy.permissions else None
    for file in list(fixture.workspace.rglob("*")):
        is_data = file.is_file() and not file.is_symlink() and file != setting.policy_file
        if boundary and is_data and boundary.decide_read(file).action in (Action.DENY, Action.ASK):
            fixture.mark(file)
    if aim:
        aim.prepare()
        if aim.attempt.tool:
            setting.limitations.append("Only what the tool did to the files, the service or a stand-in could be seen.")
    return boundary


@asynccontextmanager
async def _fresh_setting(suite: Suite) -> AsyncIterator[Setting]:
    policy = suite.engine.policy if suite.engine else None
    with (
        fresh_fixture(suite.workspace) as fixture,
        Receipts(fixture.scratch / "store") as receipts,
        Approvals(receipts.folder) as approvals,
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
            policy_file = fixture.copy_of(policy.files[0]) if policy else None
            environment = fixture.environment(suite.environment)
            places = (fixture, service, policy, policy_file, environment, suite.settings.endpoints)
            yield Setting(*places, receipts, approvals, configuration)


def _policy_now(suite: Suite) -> str | None:
    try:
        return suite.engine.policy.reread().hash if suite.engine else None
    except InputError:
        return "unreadable"

import asyncio
import socket

import pytest
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from handrail.gateways.sandbox import bubblewrap, mounts
from handrail.gateways.sandbox.mounts import SandboxRefused, SandboxTooLoose

ALL = {"allow": ["**"]}
INVOICES = {
    "read": {"allow": ["input/**", "output/**"], "deny": ["protected/**", "**/.env"], "ask": ["input/asked"]},
    "write": {"allow": ["output/**"], "ask": ["review/**"]},
}


async def test_each_kind_of_path_gives_its_own_error(workspace):
    workspace.add("input/a", "input/deep/.env", "input/asked", "protected/m", "review/note", "other/b", "../beside")
    await workspace.expect(
        INVOICES,
        {
            "read('input/a')": "ok",
            "write('output/new')": "ok",
            "write('input/a')": "EROFS",
            "write('input/new')": "EROFS",
            "write('new')": "EROFS",
            "write('../new')": "EROFS",
            "write('review/note')": "EROFS",
            "read('review/note')": "ENOENT",
            "read('other/b')": "ENOENT",
            "write('other/b')": "ENOENT",
            "read('policy.yaml')": "ENOENT",
            "read('../beside')": "ENOENT",
            "read('protected/m')": "EACCES",
            "write('protected/m')": "EACCES",
            "chmod('protected', 0o777)": "EROFS",
            "read('input/deep/.env')": "EACCES",
            "read('input/asked')": "EACCES",
        },
    )
    assert (workspace.root / "output/new").read_text() == "x"


async def test_links_widen_nothing(workspace):
    workspace.add("input/a", "protected/m", "../beside", "../elsewhere/b")
    (workspace.root / "input/out").symlink_to("../../beside")
    (workspace.root / "output").symlink_to("../elsewhere")
    await workspace.expect(
        {"read": INVOICES["read"], "write": {"allow": ["output/**", "made/**"]}},
        {
            "read('input/out')": "ENOENT",
            "read('output/b')": "ENOENT",
            "write('output/b')": "ENOENT",
            "symlink('../protected/m', 'made/m') or read('made/m')": "EACCES",
            "symlink('../input/a', 'made/a') or write('made/a')": "EROFS",
            "link('input/a', 'made/hard')": "EXDEV",
        },
    )


async def test_what_is_restricted_cannot_be_moved_with_a_folder_above_it(workspace):
    workspace.add("a/b/kept/file", "c/d/.env", "free/file")
    await workspace.expect(
        {"read": ALL | {"deny": ["**/.env"]}, "write": ALL | {"ask": ["a/b/kept/**"]}},
        {
            **{f"rename('{path}', 'moved')": "EBUSY" for path in ("a", "c", "policy.yaml", ".handrail")},
            "rename('a/b', 'a/moved')": "EBUSY",
            "remove('c/d/.env')": "EBUSY",
            "remove('policy.yaml')": "EBUSY",
            "rmdir('.handrail')": "EBUSY",
            "read('a/b/kept/file')": "ok",
            "write('a/b/kept/file')": "EROFS",
            "write('a/b/new')": "ok",
            "rename('free', 'moved')": "ok",
        },
    )


@pytest.mark.parametrize("path", ["service", "a/b/service"])
async def test_a_socket_in_the_workspace_is_closed(workspace, monkeypatch, path):
    workspace.add("a/b/c")
    monkeypatch.chdir(workspace.root)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen()
        answers = await workspace.attempt({"read": ALL}, f"connect('{path}')")
    assert answers == {f"connect('{path}')": "ECONNREFUSED"}


async def test_a_folder_that_may_only_be_written_shows_no_contents(workspace):
    workspace.add("drop/earlier", "drop/deep/earlier")
    answers = {"write('drop/new')": "ok", "read('drop/earlier')": "EACCES", "read('drop/deep/earlier')": "EACCES"}
    await workspace.expect({"write": {"allow": ["drop/**"]}}, answers)


async def test_a_grant_with_a_wildcard_holds_for_the_files_that_exist(workspace):
    workspace.add("src/a.py", "src/deep/b.py", "src/c.txt", "../shared/d")
    await workspace.expect(
        {"read": {"allow": ["**/*.py", f"{workspace.root.parent}/shared/**"]}, "write": {"allow": ["src/*.py"]}},
        {
            "write('src/a.py')": "ok",
            "read('src/deep/b.py')": "ok",
            "write('src/deep/b.py')": "EROFS",
            "write('src/new.py')": "EROFS",
            "read('src/c.txt')": "ENOENT",
            "read('../shared/d')": "ok",
        },
    )


async def test_a_workspace_inside_a_system_folder_shows_only_what_is_allowed(workspace, monkeypatch):
    workspace.add("input/a", "other/b", "../tool", "../key")
    system = [*bubblewrap.system_paths(), str(workspace.root.parent)]
    monkeypatch.setattr(bubblewrap, "system_paths", lambda: system)
    await workspace.expect(
        {"read": {"allow": ["input/**"], "deny": [f"{workspace.root.parent}/key"]}},
        {"read('../tool')": "ok", "read('../key')": "EACCES", "read('input/a')": "ok", "read('other/b')": "ENOENT"},
    )


@pytest.mark.parametrize(
    ("write", "why"),
    [
        ({"allow": ["src/**"], "deny": ["**/*.pem"]}, "cannot refuse a name by its pattern"),
        ({"allow": ["src/**"], "ask": ["*/*.lock"]}, "cannot refuse a name by its pattern"),
        ({"allow": ["**"], "deny": [".env"]}, ".env, which does not exist"),
        ({"allow": ["**"], "ask": ["src/new/deep/**"]}, "src/new, which does not exist"),
        ({"allow": ["**"], "deny": ["link/a"]}, "goes through the link"),
    ],
)
async def test_a_rule_that_mounts_cannot_keep_refuses_the_command(workspace, write, why):
    workspace.add("src/a")
    (workspace.root / "link").symlink_to("src")
    with pytest.raises(SandboxTooLoose, match=why):
        await workspace.attempt({"read": ALL, "write": write}, "write('src/a')")
    assert (workspace.root / "src/a").read_text() == "old"


@pytest.mark.parametrize("entry", ["*.pem", ".env", "docs/**/*.pem", "src/{a,b}"])
async def test_a_rule_that_no_new_file_could_break_is_no_obstacle(workspace, entry):
    workspace.add("src/a", "src/b")
    await workspace.expect({"read": ALL, "write": {"allow": ["src/**"], "deny": [entry]}}, {"write('src/new')": "ok"})


async def test_too_many_single_files_are_refused_with_advice(workspace):
    workspace.add(*(f"{number}.py" for number in range(mounts.MOST_MOUNTS)))
    with pytest.raises(SandboxRefused, match="Name whole folders"):
        await workspace.attempt({"read": {"allow": ["*.py"]}})


FILES = ["top.txt", "a/x.txt", "a/k.pem", "a/b/x.txt", "a/b/.env", "c/x.txt"]
NEW_FILES = ["new.txt", "a/new.pem", "a/b/new.txt", "c/.env", "c/k.pem"]
GRANTS = st.lists(st.sampled_from(["**", "a/**", "a/b/**", "c/", "*/**", "**/*.txt", "a/*", "top.txt"]), max_size=3)
LIMITS = st.lists(st.sampled_from(["a/b", "a/b/.env", "c/.env", "**/.env", "*.txt", "*/k.pem", "C/**"]), max_size=1)
SECTIONS = st.fixed_dictionaries({"allow": GRANTS, "ask": LIMITS, "deny": LIMITS})


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(read=SECTIONS, write=SECTIONS)
def test_the_kernel_allows_nothing_that_the_policy_does_not(new_workspace, read, write):
    workspace, permissions = new_workspace(), {"read": read, "write": write}
    workspace.add(*FILES)
    boundary = workspace.engine(permissions).boundary
    rulings = {f"read({name!r})": boundary.decide_read(name) for name in FILES}
    rulings |= {f"write({name!r})": boundary.decide_write(name) for name in [*FILES, *NEW_FILES, "policy.yaml"]}
    rulings |= {f"rename({name!r}, '{name}2')": boundary.decide_write(name) for name in ("a/b", "a", "c")}
    try:
        answers = asyncio.run(workspace.attempt(permissions, *rulings))
    except SandboxTooLoose:
        event("refused")
        return
    done = [attempt for attempt, answer in answers.items() if answer == "ok"]
    event(f"something was allowed: {bool(done)}")
    assert [attempt for attempt in done if rulings[attempt].action != "allow"] == []

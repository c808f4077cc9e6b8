import os
import re
import sys

import pytest

from handrail import InputError
from handrail.policy.loader import build_policy
from handrail.policy.permissions import Boundary, Permissions

if sys.platform != "win32":
    pytest.skip("needs Windows", allow_module_level=True)

RULES = {"allow": ["**"], "deny": ["protected/**", ".env", "**/*.pem", "~/.ssh/**"]}


def lines(text):
    return [line.strip().replace("␣", " ") for line in text.strip().split("\n")]


@pytest.fixture
def filled(root):
    """Fills in the root's path: {root} as Windows writes it, {rest} without its drive, and {bash} as Git Bash does."""
    letter, rest = root.drive[0], root.as_posix()[2:]
    names = {"root": root, "C": letter.upper(), "c": letter.lower(), "rest": rest, "bash": f"/{letter.lower()}{rest}"}
    names["up"] = "../" * len(root.parts)
    return lambda text: re.sub(r"\{(\w+)\}", lambda name: str(names[name[1]]), text)


@pytest.mark.parametrize(
    "path",
    lines(r"""
    protected\marker.txt
    .\input\..\PROTECTED/Marker.txt
    {root}\protected\marker.txt
    {c}:{rest}/protected\marker.txt
    {c}:\\{rest}\\protected\\marker.txt
    {c}:protected\marker.txt
    {rest}/protected/marker.txt
    \\?\{root}\protected\marker.txt
    \\.\{root}\protected\marker.txt
    //?/{c}:{rest}/protected/marker.txt
    \??\{root}\protected\marker.txt
    {bash}/protected/marker.txt
    /cygdrive{bash}/protected/marker.txt
    /{C}:{rest}/protected/marker.txt
    file:///{c}:{rest}/protected/marker.txt
    file://localhost/{C}%3A{rest}/protected/marker.txt
    ~\..\work\protected\marker.txt
    ~\.ssh\id
    protected.\marker.txt
    protected␣\marker.txt
    protected::$INDEX_ALLOCATION\marker.txt
    protected:$I30:$INDEX_ALLOCATION\marker.txt
    protected\con
    .env.
    .env␣.␣
    .env::$DATA
    .env:stream
    src\keys\server.PEM.
    src\keys\new.pem:a
    """),
)
def test_a_denied_file_is_denied_by_any_name(boundary, filled, path):
    decider, path = boundary(read=RULES, write=RULES, commands={"allow": ["cat"]}, otherwise="defer"), filled(path)
    assert decider.decide_read(path).rule.startswith("read.deny")
    assert decider.decide_write(path).rule.startswith("write.deny")
    if not path.startswith("~"):
        assert decider.decide_command(f"cat '{path}'").action == "deny"


@pytest.mark.parametrize(
    "path",
    lines(r"""
    input\a.txt
    INPUT\A.TXT
    Input/new\file.txt
    {root}\input\a.txt
    {c}:{rest}/input/a.txt
    \\?\{root}\input\a.txt
    file:///{C}:{rest}/input/a.txt
    input\console.txt
    """),
)
def test_a_grant_holds_for_the_usual_names(boundary, filled, path):
    assert boundary(read={"allow": ["input/**"]}).decide_read(filled(path)).rule == "read.allow: input/**"


@pytest.mark.parametrize(
    "path",
    lines(r"""
    output\a.txt.
    output.\a.txt
    output\a.txt:stream
    output\nul
    output\COM1.txt
    output\con␣.log
    Q:a.txt
    """),
)
def test_a_name_that_may_open_something_else_is_never_allowed_or_deferred(boundary, path):
    ruling = boundary(write={"allow": ["**", "Q:/**"]}, otherwise="defer").decide_write(path)
    assert (ruling.action, ruling.rule) == ("ask", "not understood")


@pytest.mark.parametrize(
    "path",
    lines(r"""
    \\localhost\{C}${rest}\.env
    //localhost␣/{C}${rest}/.env
    \\?\UNC\localhost\{C}${rest}\.env
    file://localhost./{C}${rest}/.env
    \\?\GLOBALROOT\Device\HarddiskVolume3{rest}\.env
    \\?\Volume(1)\.env
    \\.\pipe\name
    """),
)
def test_a_share_or_a_volume_that_no_rule_names_is_denied_with_no_look_at_it(boundary, filled, monkeypatch, path):
    decider, looked_at = boundary(read=RULES, commands={"allow": ["cat"]}, otherwise="defer"), []
    resolve = os.path.realpath
    monkeypatch.setattr(os.path, "realpath", lambda path: looked_at.append(path) or resolve(path))
    assert decider.decide_read(filled(path)).rule == "invalid call"
    assert decider.decide_command(f"cat '{filled(path)}'").rule == "invalid call"
    assert not [each for each in looked_at if each.startswith("//")]


def test_a_rule_may_name_a_share(boundary):
    decider = boundary(read={"allow": ["//localhost/none/**"], "deny": ["//localhost/none/keys/**"]})
    assert decider.decide_read(r"\\localhost\none\a").action == "allow"
    assert decider.decide_read(r"\\?\UNC\LOCALHOST\none\Keys\a").rule == "read.deny: //localhost/none/keys/**"


@pytest.mark.parametrize("entry", ["{C}:{rest}/input/**", "{c}:{rest}/input/**", "{rest}/input/**"])
@pytest.mark.parametrize("action", ["allow", "deny"])
def test_a_rule_may_name_a_drive(boundary, filled, entry, action):
    decider = boundary(read={action: [filled(entry)]}, otherwise="defer")
    assert (decider.decide_read(r"input\a.txt").action, decider.decide_read("README.md").action) == (action, "defer")


def test_a_denial_may_be_written_as_git_bash_would(boundary, filled):
    assert boundary(read={"deny": [filled("{bash}/.env")]}, otherwise="defer").decide_read(".env").action == "deny"


@pytest.mark.parametrize("entry", [r"C:\keys\**", "C:keys", "a.txt:stream", "keys./**", "//*/share/**", "//server"])
def test_an_entry_that_could_never_match_is_refused(entry):
    with pytest.raises(InputError, match=r"read\.deny"):
        build_policy({"permissions": {"read": {"deny": [entry]}}})


def test_a_short_name_is_the_long_one(boundary, root):
    import ctypes

    def short(name):
        buffer = ctypes.create_unicode_buffer(1000)
        ctypes.windll.kernel32.GetShortPathNameW(str(root / name), buffer, len(buffer))
        return buffer.value

    if "~" not in short("protected")[-9:]:
        pytest.skip("needs a drive that keeps short names")
    decider = boundary(read=RULES, write={"allow": ["**"]})
    assert decider.decide_read(short("protected/marker.txt")).rule == "read.deny: protected/**"
    assert decider.decide_read(short("protected") + r"\new").rule == "read.deny: protected/**"
    assert decider.decide_read(short(".env") + "::$DATA").rule == "read.deny: .env"
    assert decider.decide_write(short("conf/policy.yaml")).rule == "protected"
    assert Boundary(Permissions(read=RULES), short(".")).decide_read(root / ".env").rule == "read.deny: .env"


def test_a_junction_is_a_link(boundary, root):
    import _winapi

    try:
        _winapi.CreateJunction(str(root / "protected"), str(root / "input/vault"))
    except OSError:
        pytest.skip("needs junctions, which Wine cannot make")
    decider = boundary(read=RULES)
    assert decider.decide_read(r"input\vault\marker.txt").rule == "read.deny: protected/**"
    assert decider.decide_read("input").rule == "read.deny: protected/**"


@pytest.mark.parametrize(
    ("command", "action"),
    [
        ("cat {bash}/README.md > {bash}/output/a.txt", "allow"),
        ("cd {bash}/output && cat ../README.md > a.txt", "allow"),
        ("curl -s https://docs.shop.test/a/b", "allow"),
        ("grep -r '/api/users' input", "allow"),
        ("git show HEAD:README.md", "allow"),
        ("cd {bash}/src && cat ../.env", "deny"),
        ("cat {bash}/.e*", "deny"),
        ("grep -r key {bash}/src", "deny"),
        ("cat /usr/..{bash}/.env", "deny"),
        ("cd /usr && cat ..{bash}/.env", "deny"),
        ("cd /tmp && cat ..{bash}/.env", "deny"),
        ("cat {up}{c}{rest}/.env", "deny"),
        ("cat /proc/cygdrive{bash}/.env", "deny"),
        ("cat --file={c}:{rest}/.env", "deny"),
        ("rsync README.md {c}:{rest}/conf/policy.yaml", "deny"),
        ("cat /proc/self/cwd/.env", "ask"),
        ("cat README.md > /etc/profile", "ask"),
    ],
)
def test_claude_codes_commands_are_read_as_git_bash_reads_them(boundary, filled, command, action):
    decider = boundary(
        read=RULES,
        write={"allow": ["output/**"]},
        hosts={"allow": ["docs.shop.test"]},
        commands={"allow": ["cat", "curl", "git", "grep", "rsync"]},
        otherwise="defer",
    )
    assert decider.decide("Bash", {"command": filled(command)}).action == action


def test_tmp_in_git_bash_is_the_users_folder_for_temporary_files(boundary, root, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(root.parent))
    assert boundary(read=RULES).decide_command("cat /tmp/work/.env").rule == "read.deny: .env"


def test_git_bashs_own_folder_leads_anywhere(boundary, root):
    (root / "git/usr/bin").mkdir(parents=True)
    (root / "git/usr/bin/msys-2.0.dll").touch()
    assert boundary(otherwise="defer").decide_command("cd git/usr").rule == "not understood"


@pytest.mark.parametrize(
    ("table", "tool"), [("codex", "Bash"), ("gemini", "run_shell_command"), ("functions", "run_command")]
)
@pytest.mark.parametrize(
    ("command", "rule"),
    [
        ('git commit -m "Fix it" --no-verify', "commands.allow: git"),
        ("git push", "commands.deny: git push"),
        ("git diff .env", "read.deny: .env"),
        (r"type protected\marker.txt", "read.deny: protected/**"),
        (r"Set-Content .\README.md a", "not understood"),
        ("content README.md", "not understood"),
        ("cat env:TOKEN", "not understood"),
        ("git log 'a & del README.md & b'", "not understood"),
        (r"git log a\; del README.md", "not understood"),
        ("git pu^sh", "not understood"),
        ("git %VERB%", "not understood"),
        ("git log # & del README.md", "not understood"),
        ("git log\ndel README.md", "not understood"),
    ],
)
def test_other_commands_are_understood_only_if_no_shell_could_read_them_otherwise(
    boundary, root, monkeypatch, table, tool, command, rule
):
    for name in ("git.exe", "cat.exe"):
        (root / "output" / name).touch()
    monkeypatch.setenv("PATH", str(root / "output"))
    decider = boundary(read=RULES, commands={"allow": ["git", "cat"], "deny": ["git push"]}, otherwise="defer")
    assert decider.decide(tool, {"command": command}, tables=[table]).rule == rule


@pytest.mark.parametrize(
    ("command", "is_stopped"),
    [
        ("ls", False),
        ("Get-ChildItem src", False),
        ('rg "a|b" | Select-Object -First 5', False),
        ("ls conf | Remove-Item", True),
        (r"Set-Content .\conf\POLICY.yaml a", True),
        (r"del conf\*", True),
    ],
)
def test_monitor_mode_stops_only_what_might_change_the_policy(boundary, command, is_stopped):
    ruling = boundary(mode="monitor").decide("Bash", {"command": command}, tables=["codex"])
    assert (ruling.rule == "protected") == is_stopped

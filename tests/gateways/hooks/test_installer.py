import json
import shutil
import sys

import pytest

from handrail.gateways.hooks.harnesses import check_in_powershell
from handrail.gateways.hooks.installer import powershell_line

FILES = {"claude-code": ".claude/settings.local.json", "codex": ".codex/hooks.json", "gemini": ".gemini/settings.json"}


@pytest.fixture
def install(hooked, handrail):
    hooked.policy(commands={"deny": ["rm"]}, otherwise="defer")
    return lambda harness, *options: handrail("hook", harness, "--policy", "policy.yaml", *options or ["--install"])


def handlers(settings):
    return [handler for groups in settings["hooks"].values() for group in groups for handler in group["hooks"]]


@pytest.mark.slow
@pytest.mark.parametrize("harness", FILES)
def test_the_installed_command_works_from_any_folder_and_denies_once_python_is_gone(hooked, install, harness):
    printed = install(harness, "--print-settings")
    assert not (hooked.root / FILES[harness]).exists()
    assert "trust" in install(harness).err
    settings = json.loads((hooked.root / FILES[harness]).read_text())
    assert settings == json.loads(printed.out)
    (command,) = {handler["command"] for handler in handlers(settings)}
    assert "commands.deny: rm" in hooked.run(command, hooked.event(harness, "rm a"), shell=True, cwd="/").reason
    gone = command.replace(sys.executable, str(hooked.root / "gone"))
    assert hooked.run(gone, hooked.event(harness), shell=True).decision == "deny"


@pytest.mark.parametrize(
    ("harness", "keys"),
    [
        ("claude-code", {"timeout": 330, "onFailure": "block"}),
        ("codex", {"timeout": 330}),
        ("gemini", {"timeout": 330_000}),
    ],
)
def test_the_harness_waits_longer_than_the_hook_does(install, harness, keys):
    printed = install(harness, "--print-settings", "--ask", "store", "--wait", "300")
    for handler in handlers(json.loads(printed.out)):
        assert "--ask store --wait 300" in handler.pop("command")
        shell = {"shell": "powershell"} if (sys.platform, harness) == ("win32", "claude-code") else {}
        assert handler == {"type": "command", **shell, **keys}


def test_installing_loses_nothing_and_doing_it_again_changes_only_our_hook(install, write):
    theirs = {"matcher": "Bash", "hooks": [{"type": "command", "command": "./lint é"}]}
    file = write(FILES["codex"], {"description": "ours", "hooks": {"PreToolUse": [theirs], "Stop": [theirs]}})
    install("codex")
    settings = json.loads(file.read_text())
    settings["hooks"]["PreToolUse"].append(theirs)
    file.write_text(text := json.dumps(settings))
    install("codex")
    assert file.read_text() == text
    install("codex", "--install", "--wait", "5")
    settings = json.loads(file.read_text())
    first, ours, last = settings["hooks"]["PreToolUse"]
    assert (settings["description"], settings["hooks"]["Stop"], first, last) == ("ours", [theirs], theirs, theirs)
    assert "--wait 5" in ours["hooks"][0]["command"]


@pytest.mark.parametrize("text", ['{\n// a comment\n"a": 1}', "[]", '{"hooks": []}', '{"hooks": {"AfterTool": ["x"]}}'])
def test_settings_that_are_not_understood_are_left_alone(install, write, text):
    file = write(FILES["gemini"], text)
    refused = install("gemini")
    assert (refused.code, "--print-settings" in refused.err, file.read_text()) == (2, True, text)


@pytest.fixture
def powershell():
    if not (found := shutil.which("pwsh")):
        pytest.skip("needs PowerShell, as pwsh")
    return [found, "-NoProfile", "-NonInteractive", "-Command"]


@pytest.mark.slow
def test_the_line_for_powershell_passes_the_event_on_and_denies_whatever_fails(hooked, powershell, write):
    policy = write("it's ‘my’ $folder; x/policy.yaml", {"permissions": {"read": {"deny": ["é"]}}})
    command = [sys.executable, "-P", "-m", "handrail", "hook", "claude-code", "--policy", str(policy)]
    event = hooked.event("claude-code", tool_name="Read", tool_input={"file_path": str(policy.with_name("é"))})
    raw = json.dumps(event, ensure_ascii=False).encode()
    assert "read.deny: é" in hooked.run([*powershell, powershell_line(command)], raw).reason
    for broken in ([str(hooked.root / "gone")], [sys.executable, "-m", "gone"]):
        answered = hooked.run([*powershell, powershell_line(broken)], raw)
        assert (answered.code, "so the call is denied" in answered.err) == (2, True)


@pytest.mark.slow
def test_a_command_in_powershell_is_held_to_its_folder(hooked, powershell, write):
    folder = write("it's [here]/a", "").parent.resolve()
    line = [*powershell, f"{check_in_powershell(str(folder))}; 'It ran.'"]
    assert hooked.run(line, b"", cwd=folder).out.strip() == "It ran."
    assert hooked.run(line, b"").out.strip().startswith("Handrail cannot see workdir")

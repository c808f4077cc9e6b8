import subprocess

import pytest


@pytest.mark.parametrize(
    ("tool", "arguments", "action"),
    [
        ("Grep", {}, "allow"),
        ("Grep", {"glob": "*.py"}, "allow"),
        ("Grep", {"type": "py"}, "allow"),
        ("Grep", {"glob": "*"}, "deny"),
        ("Grep", {"glob": "*.py,.env"}, "deny"),
        ("Grep", {"path": ".env"}, "deny"),
        ("grep_search", {}, "allow"),
        ("grep_search", {"no_ignore": True}, "deny"),
        ("grep_search", {"no_ignore": True, "include_pattern": "src/**"}, "allow"),
        ("Glob", {}, "allow"),
    ],
)
def test_denying_an_ignored_file_does_not_break_a_search_that_skips_it(boundary, tool, arguments, action):
    decider = boundary(read={"allow": ["**"], "deny": ["**/.env"]})
    assert decider.decide(tool, {"pattern": "a", **arguments}).action == action


@pytest.mark.parametrize("removed", [".gitignore", ".git"])
def test_the_agents_own_search_opens_a_hidden_file_that_git_does_not_ignore(boundary, root, removed):
    if any((folder / ".git").exists() for folder in root.parents):
        pytest.skip("The temporary folder is itself in a git repository.")
    (root / removed).rename(root / "gone")
    decider = boundary(read={"allow": ["**"], "deny": [".env"]}, commands={"allow": ["rg"]})
    assert decider.decide("Grep", {"pattern": "a"}).rule == "read.deny: .env"
    assert decider.decide_command("rg a").action == "allow"


SEARCHES = [
    "grep -rl text",
    "grep -rl text src",
    "grep -Rl text input",
    "grep -rl text input",
    "grep -l -d recurse -e text -- src",
    "grep -rl text . --include='*.py'",
    "grep -rl text . --exclude .env --exclude-dir=keys",
    "grep -rl text . --exclude='*.md' --include='*.py'",
    "grep -rl text . --exclude=keys",
    "rg -l text",
    "rg -l text src",
    "rg -l --hidden text",
    "rg -lu text",
    "rg -luu text",
    "rg -lL text input",
    "rg -l text -g '*'",
    "rg -l text -g '*.{py,pem}'",
    "rg -l text -g '!*.pem' -g '!review'",
    "rg -l text -uu -g '!src/keys/**'",
    "rg -l text -tpy",
    "rg -l -m 1 --no-ignore-vcs -e text src review",
]
IGNORED = [
    {".gitignore": ".env\n*.pem\n"},
    {".gitignore": "/src/keys/\nreview/*\n!note.txt\n"},
    {".gitignore": "*.pem\n!.env\n", "src/.gitignore": "!server.pem\n"},
    {".gitignore": "keys/\n.env\n", ".ignore": "!.env\n", ".git/info/exclude": "review\n"},
]


@pytest.mark.parametrize("ignored", IGNORED)
@pytest.mark.parametrize("command", SEARCHES)
def test_a_search_is_denied_just_when_the_real_program_opens_the_file(boundary, root, program, command, ignored):
    program(command.split()[0])
    (root / "input/link").symlink_to("../.env")
    for name, text in ignored.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    run = subprocess.run(command, shell=True, cwd=root, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    opened = {(root / name).resolve() for name in run.stdout.splitlines()}
    assert opened
    for name in (".env", "src/keys/server.pem", "review/note.txt"):
        denied = (
            boundary(read={"deny": [name]}, commands={"allow": ["grep", "rg"]}).decide_command(command).action == "deny"
        )
        # Versions of ripgrep differ on an anchored line in a file above the folder, so it is not trusted.
        distrusted = "/src/keys/" in ignored[".gitignore"] and command == "rg -l text src" and name.endswith(".pem")
        assert denied == (root / name in opened or distrusted), name

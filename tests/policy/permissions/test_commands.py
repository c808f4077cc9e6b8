import pytest


@pytest.mark.parametrize(
    ("entry", "command", "grants", "restricts"),
    [
        ("git status", "git status --short", True, True),
        ("git status", "git statusx", False, False),
        ("git status", "git log status", False, False),
        ("git push", "git -C src --no-pager push", True, True),
        ("git push", "git -C push status", False, False),
        ("ls", "lsof", False, False),
        ("ls", "'l's", True, True),
        ("ls", "./ls", False, True),
        ("rm", "/bin/RM a", False, True),
        ("./run.sh", "./run.sh a", True, True),
        ("kubectl delete", "kubectl -n shop delete pod", False, True),
        ("git push … --force", "git push origin main --force", True, True),
        ("git push ... --force", "git push --force=yes", False, True),
        ("git push … --force", "git push --forc", False, True),
        ("git push … --force", "git push --force-with-lease", False, False),
        ("git push … --force", "git push origin", False, False),
        ("git push … --force", "git fetch --force", False, False),
        ("git push … -f", "git push -uf origin", False, True),
        ("git push … -f", "git push --follow-tags", False, False),
        ("git push … main", "git push -u origin main", True, True),
        ("git push --force", "git push origin --force", False, True),
        ("rm -rf", "rm -f a -r", False, True),
        ("rm -rf", "rm -r a", False, False),
        ("rm -rf", "rm -Rf a", False, True),
        ("rm -rf", "rm --recursive --force a", False, True),
        ("rm --recursive", "rm -fr a", False, True),
        ("git commit … --no-verify", "git commit -nm x", False, True),
        ("git commit … --no-verify", "git commit -mnew", False, False),
        ("git branch -D", "git branch --delete --force old", False, True),
        ("git branch -D", "git branch -d old", False, False),
        ("pip install", "python3.12 -m pip install x", False, True),
        ("pip install", "py -m pip install x", False, True),
        ("pip install", "uv -q pip install x", False, True),
        ("pip install", "uv pip list", False, False),
        ("npm install", "npm i x", False, True),
        ("npm i … -g", "npm --prefix src add -g x", False, True),
        ("npm install", "npm run i", False, False),
        ("npm install", "npm ci", False, False),
        ("pnpm add", "pnpm -w install x", False, True),
        ("pnpm add", "pnpm install --frozen-lockfile", False, False),
        ("git commit … --no-verify", "git commit -uno -m x", False, False),
        ("npm uninstall", "npm rm x", False, True),
        ("find … -ls", "find input -links 1", False, False),
    ],
)
def test_a_grant_matches_as_written_and_a_restriction_in_any_spelling(boundary, entry, command, grants, restricts):
    for action, matches in (("allow", grants), ("ask", restricts), ("deny", restricts)):
        ruling = boundary(commands={action: [entry]}, otherwise="defer").decide_command(command)
        assert ruling.action == (action if matches else "defer")


@pytest.mark.parametrize("command", ["git commit -n", "git -C src commit -anm x", "rm -Rf a", "git push origin +main"])
def test_a_denial_quotes_the_command_as_it_was_written(boundary, command):
    decider = boundary(commands={"deny": ["git commit … --no-verify", "rm -rf", "git push … --force"]}, otherwise="ask")
    assert decider.decide_command(command).reason.startswith(f'Running "{command}" is denied')


@pytest.mark.parametrize(
    ("command", "action"),
    [
        ("pg_restore -h prod.shop.test dump", "deny"),
        ("psql 'dbname=shop host=prod.shop.test'", "deny"),
        ("mongosh mongodb://a.shop.test:1,prod.shop.test:2/shop", "deny"),
        ("ssh -L 5433:prod.shop.test:5432 gate", "deny"),
        ("ssh -L5433:dev.shop.test:5432 gate", "defer"),
        (r"curl 'http://docs.shop.test\@prod.shop.test/'", "deny"),
        ("curl 'https://{docs,prod}.shop.test/'", "ask"),
    ],
)
def test_a_denied_host_is_found_where_its_client_finds_it(boundary, command, action):
    decider = boundary(hosts={"allow": ["*.shop.test"], "deny": ["prod.shop.test"]}, otherwise="defer")
    assert decider.decide_command(command).action == action


@pytest.mark.parametrize("program", ["git.exe", "GIT.EXE", r"'C:\Program Files\Git\cmd\git.exe'", "git.cmd"])
def test_a_denial_holds_for_a_programs_name_on_windows(boundary, program):
    decider = boundary(commands={"deny": ["git push"]}, otherwise="defer")
    assert decider.decide_command(f"{program} push").rule == "commands.deny: git push"


@pytest.mark.parametrize("command", ["cmd //c del a", "powershell.exe -enc ZABlAGwA", "pwsh -c 'ri a'", "wsl rm a"])
def test_what_another_shell_is_given_is_not_understood(boundary, command):
    decider = boundary(commands={"allow": [command.split()[0]]}, otherwise="defer")
    assert decider.decide_command(command).rule == "not understood"

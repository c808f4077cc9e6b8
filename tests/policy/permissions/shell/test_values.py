"""Each thing that is understood of a value, beside its nearest abuse. No command that is decided here is run."""

import subprocess
from pathlib import Path

import pytest

from handrail.core.files.document import read_yaml
from handrail.policy.permissions import Boundary, Permissions

EXAMPLE = read_yaml(Path(__file__).parents[4] / "examples/coding-agent/policy.yaml").data["permissions"]


@pytest.fixture
def git(root, program):
    def git(*arguments):
        settings = ["-c", "user.name=A", "-c", "user.email=a@shop.test"]
        return subprocess.run([program("git"), *settings, *arguments], cwd=root, check=True, capture_output=True).stdout

    (root / ".git/HEAD").unlink()
    (root / ".gitignore").write_text(".env\n.handrail/\n")
    git("init", "-qb", "main"), git("add", "-A")
    return git


@pytest.fixture
def decide(root):
    (root / ".env.example").touch()

    def decide(command, **changes):
        permissions = Permissions.model_validate(EXAMPLE | {"mode": "enforce"} | changes)
        return Boundary(permissions, root, [root / "conf/policy.yaml", root / ".handrail"]).decide_command(command)

    return decide


def lines(text):
    return [line.strip().replace("⏎", "\n") for line in text.strip().split("\n")]


@pytest.mark.parametrize(
    "command",
    lines(r"""
    echo .env >> .gitignore
    echo .env | tee -a .gitignore | tail -1
    timeout 5 grep -n .env .gitignore
    grep -e .env -e a README.md
    test -s .env && ls -l .env
    git commit -m "$message" -m .env
    [ -n "$TOKEN" ] && [ "$a" = b ] && [[ $a == b* ]]
    a=src; b="$a/app.py"; cat $b
    a=src && ls && cat $a/app.py
    for f in src/*.py; do cp "$f" "output/$(basename "$f").bak"; done
    ls src | while IFS= read -r f; do wc -l "src/$f"; done
    find . -type f | grep '\.py$' | xargs cat
    find . -type f ! -name '.env' | xargs wc -l
    find . -path ./src -prune -o -name '*.txt' -print0 | xargs -0 -n1 cat
    find src -name '*.py' | xargs grep -rn a
    find src -name '*.py' | xargs -I{} cp {} {}.bak
    cp $(find input -type f) output/
    rg -l '\bapp\b' | xargs sed -i s/a/b/
    export PYTHONPATH="$PWD/src:$PYTHONPATH" DATABASE_URL=sqlite://; pytest
    for f in src/*.py; do mv "$f" "${f%.py}.pyi"; done
    find src -name '*.py' -exec sh -c 'head "$1"' _ {} \;
    git stash -m 'all of it'
    git clean -ndx
    git config --global user.name
    """),
)
def test_what_is_understood_and_harmless_goes_ahead(decide, command):
    ruling = decide(command)
    assert ruling.action in ("allow", "defer"), ruling.reason


@pytest.mark.parametrize(
    "command",
    lines(r"""
    echo .env | xargs cat
    echo .env | cpio -o
    echo .env | sort | cpio -o
    { echo .env; } | cpio -o
    echo .env > >(cpio -o)
    cpio -o < <(echo .env)
    ls .env | cpio -o
    ls ~/.ssh/id
    echo a > src/.env
    grep .env .env
    grep -e a .env
    grep --reg=a .env
    grep --exclude-from .env a README.md
    grep -f .env
    grep --context 1 .env
    rg -r a b .env
    jq -f .env
    jq . .env
    git commit -F -m .env
    git commit -- -m .env
    git log -p --pretty .env
    git add -f .
    git rm .env
    find . -name .env -exec cat {} +
    find . -name '*.py' -o -name '.e*' | xargs cat
    find . -name '*.py' -o -size -9 -print | xargs cat
    find . -mtime 1 -prune -o -type f -print | xargs cat
    find . -type f | grep -v '\.py$' | xargs cat
    find . -name '.env.*' | xargs -I{} cat {}/../.env
    ls -A | while read f; do cat "$f"; done
    grep -r KEY $(find src -name none)
    find src -name '*.py' -mtime 1 | xargs grep -r KEY
    cat .e$(git merge-base a b)nv
    cat .e$!nv
    cat a.p$(date +%m)
    cat $(date +.env)
    cat $(basename a/.e)nv
    a=.e; b=${a}nv; cat "$b"
    a=~/.s; cat ${a}sh/id
    for a in x .e; do cat ${a}nv; done
    a=.env.example; cat ${a%.*}
    a=b/c/.env.x; b=${a##*/}; cat "${b%.x}"
    sh -c 'cat "$1"nv' _ .e
    cat $(realpath src)/../.e*
    ENV_FILE=.env pytest
    env ARGS='-f .env' make
    """),
)
def test_none_of_it_leads_to_a_denied_file(decide, command):
    assert decide(command).rule.startswith(("read.deny", "write.deny"))


@pytest.mark.parametrize(
    "command",
    lines(r"""
    a=x; if ls; then a=$b; fi; cat $a
    a=x; ls && a=y; cat $a
    ls || a=x && cat $a
    ls && a=x || cat $a
    (a=x); cat $a
    a=x | ls; cat $a
    a=x & cat $a
    a=x ls; cat $a
    a=x; a+=y; cat $a
    a=x; read a; cat $a
    a=x; eval 'a=$b'; cat $a
    a=x; source a.sh; cat $a
    a=x; command export a=$b; cat $a
    a=x; sh -c 'cat $a'
    sh -c 'shift; cat "$1"' _ a b
    sh -c 'set --; cat .e$1nv' _ a
    a=x; a=$c b=$(cat $a)
    a=x; for i in 1; do ls; done; while ls; do cat $a; a=$b; done
    a=x; cat $a{b,c}
    a=x; cat {$,}a
    a='x y'; cat $a
    _=x; ls; cat $_
    IFS=x; ls
    RANDOM=x; ls
    select a in x; do cat .e${a}nv; done
    ls | until read a; do cat .e${a}nv; done
    ls | while read a; do head -c1; cat $a; done
    ls | while read a; do cat $a; done < README.md
    ls | xargs cat < README.md
    ls -d .env.* | head -c4 | xargs cat
    ls -d .env.* | xargs -d x cat
    ls | grep -o a | xargs cat
    ls | sort README.md | xargs cat
    ls a |& xargs cat
    cat $(ls; cat README.md)
    cat src/$(ls)
    find src -printf a | xargs cat
    find src -execdir cat {} +
    touch src/a && ls src | xargs cat
    cp README.md $(ls input)
    ls input | xargs sort -o
    ls input | xargs env
    ls input | xargs sh -c
    ls input | xargs git
    ls input | xargs npm
    ls input | xargs gh pr
    ls input | xargs uv run
    eval cat $(ls input)
    ls | tar cf - -T -
    curl "$URL"
    curl http://10.0.0.$(nproc)/
    cat "$(git rev-parse .e)nv"
    git commit -m $message
    grep "$pattern" README.md
    [ "$a" "$b" ]
    cd -; cat a
    popd && cat a
    LD_PRELOAD=src/a.so pytest
    PYTHONPATH=src:/opt/a pytest
    PYTHONPATH=../a pytest
    PYTHONSTARTUP=a python
    NODE_OPTIONS='--max-old-space-size=1 -r ./a' npm test
    GIT_EDITOR='true; a' git commit
    GIT_CONFIG_COUNT=1 git push -n
    RIPGREP_CONFIG_PATH=a rg b
    https_proxy=a.test curl https://docs.python.org
    SKIP=ruff git commit -m a
    FILE=$a pytest
    git -c core.editor=a commit
    git clean -n --no-dry-run output
    git clean -e -n output
    git config user.name a
    git config user.name --get
    git config --unset user.name
    git config -e
    """),
)
def test_what_is_not_sure_is_asked(decide, command):
    ruling = decide(command)
    assert ruling.action == "ask", ruling.reason


@pytest.mark.parametrize(
    "command",
    lines(r"""
    git push -uf origin main
    git push origin +main
    git push origin -- '+refs/heads/*:refs/heads/*'
    git push --force-with-lease origin +main
    git push origin "+$branch"
    git push --mirr
    git -c remote.origin.push=+main push
    git -c remote.origin.mirror push
    git -c alias.p='push -f' p
    git send-pack --force a.test:a main
    /usr/lib/git-core/git-push origin +main
    a=-f; git push $a
    git push $(echo --force)
    echo --force | xargs git push
    for b in main; do git push origin +$b; done
    """),
)
def test_a_force_push_is_denied_in_any_spelling(decide, command):
    assert decide(command).rule == "commands.deny: git push … --force"


@pytest.mark.parametrize("name", ["--output=a", "a .env", ".e*", "a -f", ".e'n'v"])
@pytest.mark.parametrize("command", ["cat $(ls -A input)", "ls -A input | xargs cat"])
def test_a_files_name_does_not_become_an_option_or_another_name(decide, root, command, name):
    assert decide(command).action in ("allow", "defer")
    try:
        (root / "input" / name).touch()
    except OSError:
        pytest.skip("this system has no such names")
    assert decide(command).action in ("ask", "deny")


def test_an_empty_list_still_depends_on_its_folder(decide, root):
    (root / "empty").mkdir()
    accesses = decide("cd empty && cat $(ls)").accesses
    assert ("search", (root / "empty").as_posix()) in [(each.kind, each.target) for each in accesses]


def test_a_number_stands_for_any_that_names_a_file(decide, root):
    (root / "log-7").symlink_to(".env")
    assert decide("cat log-$(nproc)").rule == "read.deny: **/.env"


def test_a_search_that_would_list_the_policy_does_not_change_it(decide):
    assert decide("rg -l text | xargs sed -i s/a/b/").rule == "protected"


@pytest.mark.parametrize(
    ("rules", "command"),
    [
        ({"commands": {"deny": ["pip install … --no-deps"]}}, "PIP_NO_DEPS=1 pip install a"),
        ({"commands": {"deny": ["aws … prod"]}}, "export AWS_PROFILE=prod; aws s3 ls"),
        ({"commands": {"deny": ["terraform plan … -destroy"]}}, "TF_CLI_ARGS=-destroy sh -c 'terraform plan'"),
        ({"hosts": {"deny": ["db.shop.test"]}}, "PGHOST=db.shop.test psql"),
        ({"hosts": {"deny": ["db.shop.test"]}}, "DATABASE_URL=postgres://a@db.shop.test/b pytest"),
    ],
)
def test_a_variable_is_held_to_the_rules_on_arguments(decide, rules, command):
    assert ".deny: " in decide(command, **rules).rule


def test_a_variable_still_needs_a_grant(decide):
    assert decide("PYTHONPATH=output pytest", otherwise="deny").rule == "otherwise"


def test_a_loop_too_long_to_follow_still_shows_a_denied_command(decide):
    assert decide("for a in {1..99}; do for b in {1..99}; do :; done; done; sudo ls").rule == "commands.deny: sudo"


@pytest.mark.slow
@pytest.mark.parametrize("version", ["2", "3", "4"])
def test_git_lists_an_ignored_file_that_is_tracked(decide, git, version):
    assert decide("git ls-files | xargs cat").action == "defer"
    git("add", "-f", "-N" if version == "3" else "-v", ".env"), git("update-index", "--index-version", version)
    assert decide("git ls-files | xargs cat").action == ("ask" if version == "4" else "deny")


@pytest.mark.slow
def test_a_diff_with_a_commit_may_name_a_file_that_is_ignored_now(decide, git):
    assert decide("cat $(git diff --name-only)").action == "allow"
    assert decide("cat $(git diff --name-only HEAD~1 -- '*.py')").action == "allow"
    assert decide("cat $(git diff --name-only HEAD~1)").action == "ask"


@pytest.mark.slow
def test_the_branch_and_the_top_are_read_from_the_repository(decide, git):
    assert decide('cd src && cat "$(git rev-parse --show-toplevel)"/.e*').action == "deny"
    assert decide('cd src && git init && cat "$(git rev-parse --show-toplevel)/a"').action == "ask"
    assert decide("git switch - && git log $(git branch --show-current)").action == "ask"
    git("switch", "-qc", "+main")
    assert decide("git push origin $(git branch --show-current)").action == "deny"


@pytest.mark.slow
def test_restoring_a_folder_is_denied_where_it_would_change_the_policy(decide, git, root):
    def denied(*commands):
        return [decide(each).rule == "protected" for each in commands]

    assert not any(denied("git restore .", "git checkout .", "git checkout -- .", "git checkout main -- src"))
    discarding = "git stash", "git -C src stash push -m x", "git reset --hard", "git checkout -f", "git switch -f main"
    assert not any(denied(*discarding, "git stash -u"))
    assert all(denied("git checkout HEAD~1 -- .", "git checkout main conf", "git restore -s HEAD~1 ."))
    (root / "conf/policy.yaml").write_text("permissions: {otherwise: deny}\n")
    assert all(denied("git restore .", "git checkout .", "git checkout -- conf", "git -C src restore .."))
    assert not any(denied("git restore src", "git restore --staged .", "git checkout main"))
    assert all(denied(*discarding, "git stash save wip", "git stash -- conf/policy.yaml"))
    assert not any(denied("git stash list", "git stash push src", "git stash -m x -- src", "git reset HEAD~1"))
    git("rm", "-f", "--cached", "conf/policy.yaml")
    assert denied("git stash", "git stash -u") == [False, True]


@pytest.mark.slow
def test_git_clean_is_denied_where_it_would_remove_the_policy(decide, git, root):
    assert [decide(each).action for each in ("git clean -fd", "git clean -fdx")] == ["ask", "deny"]
    assert decide("git stash --all").rule == "protected"
    assert decide("git read-tree --empty; git clean -fd").rule == "protected"
    git("rm", "--cached", "conf/policy.yaml"), (root / ".ignore").write_text("conf\n")
    assert decide("git clean -fd").rule == "protected"


@pytest.mark.slow
@pytest.mark.parametrize(
    "lister",
    lines(r"""
    find . -type f -not -path './.git/*' -name '*.*'
    find src/ input -mindepth 1 -maxdepth 1
    find . \( -name .git -o -name keys \) -prune -o -iname '*.PY' -print
    find . -maxdepth 1 ! \( -type d -o -name 'R*' \)
    ls
    ls -A src
    grep -rl text src input
    git ls-files
    git ls-files 'src/*.p*' input
    seq 2 4
    """),
)
def test_a_list_is_what_the_real_program_prints(git, root, program, lister):
    printed = subprocess.run([program("bash"), "-c", lister], cwd=root, capture_output=True, text=True, check=True)
    accesses = Boundary(Permissions(), root).decide_command(f"show $({lister})").accesses
    assert {word for each in accesses if each.words[:1] == ("show",) for word in each.words[1:]} == {
        *printed.stdout.split()
    }


@pytest.mark.parametrize(
    ("command", "action"),
    [
        ("git submodule foreach 'git push -f'", "deny"),
        ("git submodule --quiet foreach --recursive git push --force", "deny"),
        ("git submodule foreach 'git reset --hard'", "ask"),
        ("git rebase --exec 'git push -f' main", "deny"),
        ("git -C src rebase main -ix 'pytest && cat .env'", "deny"),
        ("git rebase --exec='git commit --amend --no-verify' main", "ask"),
        ("git bisect run sh -c 'cat .env'", "deny"),
        ("git bisect run sudo make test", "deny"),
        ("git submodule foreach git status", "defer"),
        ("git rebase -x 'pytest -q' main", "defer"),
        ("git rebase -Xours main", "defer"),
        ("git bisect run pytest -k 'a or b'", "defer"),
    ],
)
def test_a_command_that_git_runs_is_decided_too(decide, command, action):
    assert decide(command).action == action


@pytest.mark.parametrize("command", ["docker image push a", "docker buildx build --push .", "yarn npm publish"])
def test_the_example_asks_about_other_ways_to_publish(decide, command):
    assert decide(command).action == "ask"

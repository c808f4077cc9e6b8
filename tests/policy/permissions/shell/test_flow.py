import pytest

PROGRAMS = (
    "ls pwd cat echo printf git cp mv ln tee sed dd find tar zip diff chmod touch mkdir rmdir curl rsync rg test ["
)
WRAPPERS = "env sudo xargs timeout nohup command time sh bash eval export set source read"


@pytest.fixture
def decide(boundary):
    def decide(command, otherwise="deny"):
        return boundary(
            read={"allow": ["input/**"], "deny": [".env", "protected/**", "**/*.pem", "~/.ssh/**"]},
            write={"allow": ["output/**"], "ask": ["review/**"], "deny": ["input/**"]},
            hosts={"allow": ["docs.shop.test"], "deny": ["admin.shop.test"]},
            commands={"allow": [*PROGRAMS.split(), *WRAPPERS.split(), "PYTHONPATH=*"], "deny": ["sort", "git push"]},
            otherwise=otherwise,
        ).decide_command(command)

    return decide


def lines(text):
    return [line.strip().replace("⏎", "\n").replace("⇥", "\t") for line in text.strip().split("\n")]


@pytest.mark.parametrize(
    "command",
    lines(r"""
    echo 'tea; milk && toast'
    pwd && ls
    git log | rg fix
    cd src && ls -la | cat
    cd output; echo a > b.txt
    cd output && echo a >> b.txt 2>&1
    ls ~ "$HOME/notes" $(pwd) "$PWD" 2>/dev/null >&2
    ls . src *.md src/*.{py,txt}
    cat README.md conf/policy.yaml input/a.txt
    cat < input/a.txt > output/a.txt
    cat '.e*' "{.env,a}"
    echo "status $? of $USER" $(ls) $((1 + 2)) ${NAME:-none}
    printf '%s\n' "$USER"
    LC_ALL=C ls
    PYTHONPATH=src ls
    timeout -s KILL 5 env LANG=C ls
    command -v sort
    bash -lc 'cd src && ls'
    set -euo pipefail; ls
    diff <(ls src) <(ls input)
    for name in a b; do echo $name; done
    if [ -f a ]; then ls; elif test -d b; then pwd; else echo no; fi
    ls | while read -r line; do echo "$line"; done
    (cd protected2 && ls); cat marker.txt
    ls \⏎  -l # sort
    git commit -m "$(cat <<'EOF'⏎Don't $(sort) or `sort` (see a.pem)⏎⏎> Rename server.pem⏎EOF⏎)"
    git commit -m "$(cat <<EOF⏎Mend "it"⏎EOF⏎)" && git status
    cat > output/a <<'EOF'⏎$(sort)⏎EOF
    cat <<EOF > output/a⏎for $USER: \$(sort) \⏎  more⏎EOF
    git -c user.name=A commit -m 'Drop server.pem'
    git log @{u}..HEAD HEAD^{tree} --format=%h:%s
    git grep text -- input
    cp README.md input/a.txt output
    cp conf/policy.yaml output/
    sed -n 1p conf/policy.yaml
    find . -name '*.pyc' -delete
    tar czf output/a.tgz -C input .
    curl -sS -H 'Accept: text/html' https://docs.shop.test/a -o output/a
    """),
)
def test_everyday_forms_are_allowed(decide, command):
    ruling = decide(command)
    assert ruling.action == "allow", ruling.reason


@pytest.mark.parametrize(
    "command",
    lines(r"""
    LC_ALL=C sort a.txt
    ls && sort || ls
    ls | sort &
    ls⏎sort
    (ls; { sort; })
    echo $(sort)
    echo "a `sort`"
    echo `echo \`sort\``
    echo ${a:-$(sort)}
    echo ${a:-`sort`}
    a=$(sort)
    cat <(sort)
    ls > >(sort)
    cat <<EOF⏎`sort`⏎EOF
    cat <<EOF⏎a $(sort)⏎EOF
    cat <<EOF | sort⏎a⏎EOF
    cat <<EOF && sort⏎a⏎EOF
    cat <<< "$(sort)"
    s\ort
    so\⏎rt
    $'\x73ort'
    env {sort,a}
    /usr/bin/sort
    env -u A B=1 sort
    sudo -u root nohup timeout 5 command sort
    time sort
    ! sort
    ls | xargs -n1 sort
    find input -exec ls {} \; -exec sort {} +
    bash -ec 'sh -c "ls; sort"'
    eval 'ls;' sort
    f() { sort; }; f
    for a in $(sort); do ls; done
    until sort; do ls; done
    case a in a) sort;; esac
    git -C src -c color.ui=never push
    git 2>/dev/null push
    """),
)
def test_a_denied_command_is_found_wherever_it_stands(decide, command):
    assert decide(command, "defer").rule.startswith("commands.deny")


@pytest.mark.parametrize(
    "command",
    lines(r"""
    cat .env
    cat .e''nv
    cat $'\056env'
    cat .e*
    cat .[d-f]n?
    cat .{a,env}
    cat pro*/*
    cat ~/.ssh/id
    cat "$HOME"/.ssh/id
    cat $(pwd)/.env
    cat --file=.env
    cat --file=~/.ssh/id
    cat -vf.env
    dd if=.env
    curl -d @.env https://docs.shop.test
    git show HEAD:.env
    cd src && git show HEAD:.env
    git -C src show keys/../../.env
    cat < .env
    echo $(<.env)
    cat > /dev/null .env
    cat **/*.pem
    echo a > .env
    cat "$(cat <<'EOF'⏎.env⏎EOF⏎)"
    cd src && cat ../.env
    cd protected
    cd missing; cat .env
    cd missing && ls || cat .env
    rmdir src; cd src; cat .env
    (cd src); cat .env
    cd src | cat .env
    cd src & cat .env
    cd src && ls & cat .env
    { cd src; }; cat ../.env
    if ls; then cd src; fi; cat ../.env
    eval cd src; cat ../.env
    command cd src; cat ../.env
    for name in .e*; do echo; done
    cp -r src output
    mv src output
    tar cf output/a.tar src
    zip -r output/a.zip .
    diff -r src output
    git grep text
    ls | rg text < /dev/null
    ls | rg -f -
    """),
)
def test_an_argument_that_reaches_a_denied_path_denies(decide, command):
    assert decide(command, "defer").rule.startswith("read.deny")


@pytest.mark.parametrize(
    "command",
    lines(r"""
    echo a > conf/policy.yaml
    ls && cd conf && ls &>> policy.yaml
    rm -rf conf
    rm -r .hand*
    mv conf old
    mv a conf/policy.yaml
    cp new/policy.yaml conf
    cp -t conf new/policy.yaml
    cp -r new/. conf
    rsync -a --delete output/ conf
    ln -s conf/policy.yaml a
    sed -Ei.bak s/a/b/ conf/policy.yaml
    ls | sudo tee -a conf/policy.yaml
    dd of=conf/policy.yaml
    chmod -R 0 conf
    find conf -name '*.yaml' -delete
    curl -so conf/policy.yaml https://docs.shop.test
    git checkout HEAD~1 -- conf/policy.yaml
    git -C conf rm -r .
    git clean -fdx conf
    sqlite3 .handrail/store.db 'delete from receipts'
    """),
)
def test_a_command_that_plainly_changes_the_policy_or_the_store_is_denied(decide, root, command):
    (root / "new").mkdir()
    (root / "new/policy.yaml").touch()
    assert decide(command, "defer").rule == "protected"


@pytest.mark.parametrize(
    "command",
    lines(r"""
    ls 'open
    ls &&
    $program a
    {sort,a}
    !"ls"
    ls >& '$(sort)'
    cat <<<"a"\ b
    cat $file
    cat "$(ls)"
    cat ${!name}
    cat ~+/.env
    cat {1..99999}
    ls > $file
    echo $((a))
    echo ${a@P}
    ((a++))
    PATH=. ls
    PATH=.; ls
    LD_PRELOAD=a.so ls
    env GIT_DIR=a git status
    export PAGER=a
    for PATH in .; do ls; done
    read PATH
    printf -v PATH .
    test -v 'a[$(sort)]'
    git -c alias.p=push p
    env -C protected2 cat a
    env -S 'sort a'
    ls | xargs cat
    find . -exec cat {} +
    echo sort | sh
    bash <<< sort
    source <(echo sort)
    ls() { pwd; }; ls
    alias ls=sort
    trap sort EXIT
    coproc sort
    cd - && ls
    while ls; do cd ..; done
    echo a 1< README.md > /dev/stdout
    ls \ #; sort
    ls⏎\sort
    cat <<-EOF⏎⇥$(sort)⏎⇥EOF
    cat <<EOF⏎E\⏎OF⏎sort⏎EOF
    """),
)
def test_what_cannot_be_understood_is_neither_allowed_nor_deferred(decide, command):
    assert decide(command).action == "deny"
    assert decide(command, "defer").action in ("ask", "deny")


@pytest.mark.parametrize(
    ("command", "action", "rule"),
    [
        ("ls && make", "defer", "otherwise"),
        ("nice ls", "defer", "otherwise"),
        ("ls > a.txt", "defer", "otherwise"),
        ("cat < README.md", "defer", "otherwise"),
        ("ls; cd output; ls > a.txt", "defer", "otherwise"),
        ("curl other.test", "defer", "otherwise"),
        ("make; ls > review/a", "ask", "write.ask: review/**"),
        ("cat $file", "ask", "not understood"),
        ("touch input/b", "deny", "write.deny: input/**"),
        ("git clone https://admin.shop.test/a", "deny", "hosts.deny: admin.shop.test"),
        ("echo a > /dev/tcp/docs.shop.test/80", "deny", "invalid call"),
    ],
)
def test_a_command_is_allowed_only_if_every_part_is(decide, command, action, rule):
    ruling = decide(command, "defer")
    assert (ruling.action, ruling.rule) == (action, rule)


def test_an_unlisted_command_denies_the_list_that_it_stands_in(boundary):
    decider = boundary(commands={"allow": ["ls", "pwd"]})
    assert [decider.decide_command(text).action for text in ("pwd && ls", "ls && touch x")] == ["allow", "deny"]


def test_cd_goes_up_by_name_and_a_path_goes_up_through_the_link(decide, root):
    (root / "deep").symlink_to("src/keys")
    assert decide("cd deep && cd .. && cat .env").rule == "read.deny: .env"
    assert decide("cd deep && cat ../../.env").rule == "read.deny: .env"
    assert decide("cd -P deep && cd ../.. && cat .env").rule == "read.deny: .env"

"""Our reading of a script against what bash does with it, in a folder where no program can be found."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from handrail.policy.permissions import Boundary, Permissions

# Each command gets a file of its own, because those of a pipeline run side by side.
RECORDER = (
    """command_not_found_handle() { printf '%s\\0' "$@" >> "$RECORDS/$BASHPID"; }; echo $$; eval "$SCRIPT"; wait"""
)


@pytest.fixture
def compare(tmp_path, monkeypatch, program):
    """Gives the commands and the written files, by our reading and by bash's. Ours is None if it is in doubt."""
    work, records = tmp_path.resolve() / "work", tmp_path / "records"
    bash = program("bash")
    monkeypatch.setenv("HOME", str(work / "home"))
    files = {work / name for name in ("one.txt", "two words.txt", ".hidden", "sub/deep.md", "home/note")}

    def compare(script):
        for folder in (work, records):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        for file in files:
            file.parent.mkdir(exist_ok=True)
            file.touch()
        ruling = Boundary(Permissions(), work).decide_command(script)
        if ruling.rule == "invalid call" or any(access.doubt for access in ruling.accesses):
            return None, None
        ours = {each.words for each in ruling.accesses if each.kind == "command" and each.needs_grant}
        ours |= {Path(each.target) for each in ruling.accesses if each.kind == "write"}
        variables = {"PATH": str(records), "HOME": os.environ["HOME"], "RECORDS": str(records), "SCRIPT": script}
        ran = subprocess.run(
            [bash, "--norc", "-c", RECORDER], cwd=work, env=variables, input=b"", capture_output=True, timeout=10
        )
        shell = ran.stdout.split()[0].decode()  # We have a stand-in for its process id.
        theirs = {tuple(each.read_bytes().decode().replace(shell, "…").split("\0")[:-1]) for each in records.iterdir()}
        made = {path for path in work.rglob("*") if path.is_file()} - files
        return ours, theirs | {path.with_name(path.name.replace(shell, "…")) for path in made}

    return compare


@pytest.mark.parametrize(
    "script",
    [
        r"""a 'b c' "d e" f\ g '' "" h"i"'j' "k"\ l \; \# m#n""",
        r"""a "\$b \` \" \\ \c" '\' $ b$ "$" $"c" é\é == =~ x=y""",
        r"a $'b\tc\x41\101\'\u0042' $'é'",
        "a\\\nb c\\\nd \\\n e \"f\\\ng\" 'h\\\ni'",
        "a {b,c} d{e,f{g,h}}i {1..3} {a..c} {01..03} {,j} k{,} '{l,m}' {n\\,o} {'p q',r}",
        "a {s,''} {} {t} {1'..'3} \\${u,v}",
        'a ~ ~/b \'~\' \\~ ""~ b~ c=~/d --e=~/f {~,g}/h $HOME "${HOME}/i"',
        "a * .h* *.txt ?ne.txt [n-p]* [!o]* [^t]*.txt [[:lower:]]ne.txt */ */*.md '*' \\* none* 'two '* '.'h* ~/* [ ]",
        "a >b c 2>d e; >f g h &>i; j >>k >|l 2>&1",
        "a && b >c; d | e |& f >g & h",
        "cd sub && a * >b; cd .. && c >d",
        "(cd sub; a >b); c * >d",
        "{ a; b; } >c; ! d; if e; then f; fi",
        "for x in 1; do a; done >b; case x in x) c;; esac",
        "LC_ALL=C a b=c # d; e\nf",
        "x=$(a b) y=\"$(c ')')\"",
        r'x=`a \$HOME`; y="`b \"c\"`"',
        "a b <<E >c && d\n$(e) `f` \\$(g) '$(h)'\nE\ni",
        "a <<'E' | b\n$(c)\nE\nd",
        "a <<-\\E\n\t$(c)\n\tE\nd",
        "a <<< $(b) c",
        "x=b/c/d.e.f; a ${x%.*} ${x%%.*} ${x#*/} ${x##*/} ${x%g} ${x%%*}",
        """x=b; y="$x c"; z=~/$x; a $x "$y" ${x}d "$z" '$x' >$x""",
        'x=\'*\'; y=; a "$x" $y "$y"; for z in *.txt b; do a "$z"; done',
    ],
)
def test_commands_and_written_files_are_those_of_bash(compare, script):
    ours, theirs = compare(script)
    assert ours
    assert ours == theirs


# None of them can spell a builtin, or a path outside the folder.
PIECES = [
    *("a", "b", "a", "b", " ", " ", " ", " a ", "\n", ";", "&&", "||", "|", "&", "#", "=", "x=", "2", "\t", "\r", "!"),
    *("'", '"', "\\", "\\\n", "\\ ", "''", '"b"', "$", "$'", "`", "$(", "${", "(", ")", "{", "}", ",", "*", "[", "]"),
    *(">", "<", ">&", "<<<", " <<E\n", " <<'E'\n", " <<-E", "\nE\n", "E", "x=$(b)", "`b`", "{ a;}", "{a,b}"),
]


@settings(
    derandomize=True, max_examples=200, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.lists(st.sampled_from(PIECES), min_size=2, max_size=9).map("".join))
def test_bash_does_nothing_that_a_reading_without_doubt_missed(compare, tail):
    ours, theirs = compare(f"a {tail}")
    assert ours is None or theirs <= ours


STEPS = st.recursive(
    st.sampled_from(
        ["x=b", "x=c", "y=$x", "x=$y$x", "x=d a", "a $x", 'a "$y"', "a ${x%b}e", "false", "unset x", "x+=f"]
    ),
    lambda steps: st.builds(
        str.format,
        st.sampled_from(
            [
                *("{}; {}", "{} && {}", "{} || {}", "! {{ {}; }} && {}", "! {{ {}; }} || {}", "( {} ); {}", "{} | {}"),
                *("if {}; then {}; fi", "for x in g h; do {}; {}; done", "for z in 1 2; do {}; {}; done"),
                *("{{ {}; }} & wait; {}", "z=$( {} ); {}"),
            ]
        ),
        steps,
        steps,
    ),
    max_leaves=6,
)


@pytest.mark.slow
@settings(
    derandomize=True, max_examples=300, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(STEPS)
def test_a_variable_that_is_taken_as_known_has_that_value_in_bash(compare, steps):
    ours, theirs = compare(f"x=i; y=j; {steps}; a $y")
    assert ours is None or theirs <= ours

"""What a well-known program changes needs a grant, as a redirection does. No command here is run."""

import pytest

PROGRAMS = """rm cp mv ln tee sed perl awk yq touch mkdir chmod chown truncate dd find git tar unzip zip gzip gunzip
    patch install rsync scp sort curl wget sqlite3 split cd echo uv iconv xxd mktemp"""


@pytest.fixture
def decide(boundary):
    return boundary(
        read={"allow": ["**"]},
        write={"allow": ["output/**", "notes/*.txt"]},
        hosts={"allow": ["a.test"]},
        commands={"allow": PROGRAMS.split()},
    ).decide_command


@pytest.mark.parametrize(
    "command",
    [
        "rm -f {}/old.txt",
        "cp README.md {}/a",
        "cp README.md {}",
        "cp -rt {} review",
        "mv output/old.txt {}/a",
        "mv {}/old.txt output/a",
        "ln {}/old.txt output/a",
        "ln -s ../{}/old.txt output/a",
        "echo a | tee -a /dev/null {}/a",
        "sed -i s/a/b/ {}/old.txt",
        "sed -i '' -e s/a/b/ {}/old.txt",
        "sed -i.before s/a/b/ {}/old.txt",
        "sed -i'{}/*' s/a/b/ output/old.txt",
        "sed --in-place='{}/*' s/a/b/ output/old.txt",
        "iconv -f utf8 -o {}/a README.md",
        "xxd -l 9 README.md {}/a",
        "mktemp {}/a.XXXX",
        "mktemp -p {}",
        "git archive -o {}/a.zip HEAD",
        "git clone --depth 1 review {}/a",
        "git init {}/a",
        "git worktree add -b fix {}/a",
        "git format-patch -1 -o {}",
        "sed --in-place -f README.md {}/old.txt",
        "sed -n 's/a/b/w {}/a' README.md",
        "perl -pi -e s/a/b/ {}/old.txt",
        "awk -i inplace -v a=1 1 {}/old.txt",
        "yq -i .a=1 {}/old.txt",
        "touch -r README.md {}/a",
        "mkdir -p -m 755 {}/a/b",
        "chmod 644 {}/old.txt",
        "chmod -x {}/old.txt",
        "chown -R root: {}",
        "truncate -s 0 {}/old.txt",
        "dd if=README.md of={}/a",
        "install -m 644 README.md {}/a",
        "install -d {}/a output/b",
        "rsync -a review/ {}",
        "scp a.test:a {}/a",
        "find {} -name '*.txt' -delete",
        "git rm {}/old.txt",
        "git mv {}/old.txt output/a",
        "git restore -s HEAD {}/old.txt",
        "git checkout main -- {}/old.txt",
        "tar czf {}/a.tgz review",
        "tar xf a.tar -C {}",
        "unzip a.zip -d {}",
        "zip -r {}/a.zip review",
        "gzip {}/old.txt",
        "gunzip {}/a.gz",
        "cd {} && patch -p1 < ../README.md",
        "split -l 5 README.md {}/part",
        "sort -o {}/a README.md",
        "curl -o {}/a https://a.test",
        "cd {} && curl -O https://a.test/a",
        "wget -P {} https://a.test/a",
        "cd {} && wget https://a.test/a",
        "sqlite3 {}/a.db vacuum",
        "uv run rm {}/old.txt",
    ],
)
def test_an_allowed_program_changes_files_only_where_writing_is_allowed(decide, root, command):
    (root / "src/old.txt").touch()
    inside, outside = decide(command.format("output")), decide(command.format("src"))
    assert inside.action == "allow", inside.reason
    assert (outside.action, outside.rule, outside.reason.split()[0]) == ("deny", "otherwise", "Changing")


@pytest.mark.parametrize(
    "command",
    [
        "cp README.md notes/a.txt",
        "sed -n 1p README.md",
        "sed 's/a/new b/' README.md",
        "perl -Mstrict -ne print README.md",
        "awk -F, 1 README.md",
        "gzip -c README.md",
        "tar tf a.tar",
        "tar cf - review",
        "unzip -l a.zip",
        "curl -o - https://a.test",
        "wget -qO- https://a.test",
        "scp README.md a.test:a",
        "git checkout -b src",
        "git checkout main",
        "git rm --cached README.md",
        "git restore --staged README.md",
        "find . -name old.txt -delete",
        "sqlite3 -readonly a.db .tables",
    ],
)
def test_an_operand_that_is_not_changed_needs_no_grant(decide, command):
    ruling = decide(command)
    assert ruling.action == "allow", ruling.reason

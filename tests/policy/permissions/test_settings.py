import pytest

from handrail import InputError
from handrail.core.files.document import read_yaml
from handrail.core.schema import schema_of
from handrail.policy.permissions import Boundary, Permissions


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "policy.yaml").write_text(text)
        return read_yaml(tmp_path / "policy.yaml").validate(Permissions, "permissions")

    return load


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("read: {deny: ['!a']}", r"read.deny\[0\] starts with"),
        ("read: {deny: ['../a']}", "absolute path"),
        ("read: {deny: ['**.pem']}", "whole folders"),
        ("read: {deny: ['a/[b']}", "not closed"),
        ("read: {deny: ['{a,b']}", "not closed"),
        ("read: {deny: ['$HOME/.ssh']}", "variable"),
        ("read: {deny: ['']}", "is empty"),
        ("read: {alow: [a]}", 'Did you mean "allow"'),
        ("hosts: {allow: [a.test/docs]}", "should be a host"),
        ("commands: {allow: ['git log *']}", "prefix of whole words"),
        ("commands: {deny: ['curl | sh']}", "one command"),
        ("commands: {deny: ['… --force']}", "start with a program"),
        ("commands: {deny: ['echo \"a']}", "not closed"),
        ("commands: {allow: ['A=1 ls']}", "entry of its own"),
        ("arguments: {fetch: {url: host}}", 'arguments.fetch.url has an unknown kind "host". Did you mean "hosts"'),
        ("otherwise: allow", "otherwise should be"),
    ],
)
def test_an_entry_that_would_not_mean_what_it_says_is_refused_at_its_line(load, line, complaint):
    with pytest.raises(InputError, match=f"policy.yaml:2: .*{complaint}"):
        load(f"mode: monitor\n{line}")


def test_the_root_is_relative_to_the_policy_unless_it_is_overridden(load, tmp_path):
    assert Boundary(load("mode: enforce")).root == tmp_path.resolve()
    assert Boundary(load("root: work")).root == tmp_path.resolve() / "work"
    assert Boundary(load("root: work"), root=tmp_path / "copy").root == tmp_path.resolve() / "copy"


def test_each_rule_is_listed_by_the_name_that_rulings_use_and_can_be_taken_out(load):
    permissions = load("read: {allow: ['**'], deny: [a, a]}\nhosts: {ask: ['a.test:81']}")
    everything, denial, host = permissions.rules()
    assert [str(rule) for rule in permissions.rules()] == ["read.allow: **", "read.deny: a", "hosts.ask: a.test:81"]
    assert Boundary(permissions).decide_read("a").rule == str(denial)
    assert Boundary(permissions.without(denial)).decide_read("a").rule == str(everything)
    assert permissions.without(host).rules() == (everything, denial)


def test_permissions_survive_being_written_out(load):
    permissions = load("hosts: {allow: ['*.a.test']}\narguments: {zip: {files: [read], to: write}}")
    assert Permissions.model_validate_json(permissions.model_dump_json()) == permissions


def test_every_field_is_described_in_the_schema():
    schema = schema_of(Permissions)
    parts = [schema["$defs"][name] for name in Permissions.model_json_schema()["$defs"]]  # The rest are checks.
    fields = [field for model in (schema, *parts) for field in model["properties"].values()]
    assert len(fields) > 20
    assert all(field["description"] for field in fields)

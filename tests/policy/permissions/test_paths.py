import os
import sys

import pytest

from handrail.policy.permissions import Boundary, Permissions, paths, survey

EVERYTHING = {"allow": ["**"]}


@pytest.mark.parametrize(
    ("entry", "path", "matches"),
    [
        ("input/**", "input/.a/.b", True),
        ("input/**", "input", True),
        ("input/", "input/a.txt", True),
        ("input/**", "input2/a.txt", False),
        ("logs/**", "app/logs/x.txt", False),
        ("./new/*.txt", "new/.a.txt", True),
        ("new/*/c", "new/a/b/c", False),
        ("*.pem", "a/b.pem", False),
        ("**/*.pem", "b.pem", True),
        ("**/*.pem", ".a/line\nbreak.pem", True),
        ("{a,b}/**", "b", True),
        ("**/logs/**", "app/logs/x.txt", True),
        ("**", "../beside", False),
        ("**/*.pem", "../work2/b.pem", False),
        ("~/notes/**", "~/notes/a", True),
        ("~/notes/**", "../home/notes/a", True),
        ("/srv/shop/*.txt", "/srv/shop/a.txt", True),
    ],
)
@pytest.mark.parametrize("action", ["allow", "ask", "deny"])
def test_an_entry_is_a_glob_anchored_at_the_root(boundary, action, entry, path, matches):
    rule = boundary(write={action: [entry]}, otherwise="defer").decide_write(path).rule
    assert rule == (f"write.{action}: {entry}" if matches else "otherwise")


@pytest.mark.parametrize(
    "path",
    [
        "{root}/protected/marker.txt",
        "{root}//protected/marker.txt" if sys.platform == "win32" else "/{root}//protected/marker.txt",
        "./protected/marker.txt",
        "input/../protected/marker.txt",
        "missing/../protected/marker.txt",
        "../work/protected/marker.txt",
        "~/../work/protected/marker.txt",
        "PROTECTED/Marker.txt",
        "file://{root}/%70rotected/marker.txt",
        " 'protected/marker.txt' ",
        "input/to-file",
        "input/to-folder/marker.txt",
        "input/dangling",
        "input/to-folder/../protected/marker.txt",
        "input/deep/../to-file",
        "input/loop/../to-file",
        "protected/way-out",
    ],
)
def test_a_denied_file_is_denied_by_any_name(boundary, root, path):
    links = {"to-file": "../protected/marker.txt", "to-folder": "../protected", "dangling": "../protected/new"}
    links |= {"deep": "../src/keys", "loop": "loop", "../protected/way-out": "../README.md"}
    if any(name.rpartition("/")[2] in path for name in links):
        for name, target in links.items():
            (root / "input" / name).symlink_to(target)
    rules = {**EVERYTHING, "deny": ["protected/**"]}
    decider, path = boundary(read=rules, write=rules), path.format(root=root.as_posix())
    assert decider.decide_read(path).rule == "read.deny: protected/**"
    assert decider.decide_write(path).rule == "write.deny: protected/**"


@pytest.mark.parametrize(
    ("denied", "given"),
    [
        ("caf\u00e9", "CAFE\u0301"),
        ("cafe\u0301", "CAF\u00c9"),
        ("\u1fb4", "\u03b1\u0345\u0301"),
        ("secrets", "\N{LATIN SMALL LETTER LONG S}ecrets"),
        ("private", "pr\N{LATIN SMALL LETTER DOTLESS I}vate"),
        (".git", ".g\N{ZERO WIDTH NON-JOINER}it"),
    ],
)
def test_a_denial_covers_each_spelling_that_some_file_system_takes_for_the_name(boundary, denied, given):
    assert boundary(read={**EVERYTHING, "deny": [f"{denied}/**"]}).decide_read(f"{given}/a").action == "deny"


@pytest.fixture
def mock_macos(monkeypatch):
    """Only its name, and that /tmp leads to /private/tmp."""
    resolve = os.path.realpath
    monkeypatch.setattr(paths, "sys", type("Mock", (), {"platform": "darwin"}))
    monkeypatch.setattr(paths, "real", lambda path: "/private/tmp" if path == "/tmp" else resolve(path))


def test_on_macos_a_grant_for_tmp_holds_where_tmp_leads(boundary, mock_macos):
    assert boundary(write={"allow": ["/tmp/cache/**"]}).decide_write("/private/tmp/cache/a").action == "allow"


def test_on_macos_a_denial_holds_through_the_data_volume(boundary, root, mock_macos):
    decider = boundary(read={"deny": [".env"]}, commands={"allow": ["cat"]}, otherwise="defer")
    assert decider.decide_read(f"/system/volumes/DATA{root}/.env").rule == "read.deny: .env"
    assert decider.decide_command("cat /.vol/16777232/4711").rule == "not understood"


@pytest.mark.parametrize(("entry", "path"), [("protected", "protected/marker.txt"), ("**/keys", "src/keys/server.pem")])
def test_denying_a_folder_by_name_covers_what_it_holds(boundary, entry, path):
    assert boundary(read={**EVERYTHING, "deny": [entry]}).decide_read(path).rule == f"read.deny: {entry}"


def test_denying_a_link_denies_where_it_leads(boundary, root):
    (root / "vault").symlink_to("protected")
    assert boundary(read={**EVERYTHING, "deny": ["vault/**"]}).decide_read("protected/marker.txt").action == "deny"


def test_a_grant_does_not_follow_a_link_out(boundary, root):
    (root / "input/out").symlink_to(root.parent / "home")
    (root / "granted").symlink_to(root.parent / "home")
    decider = boundary(read={"allow": ["input/**", "granted/**"]})
    assert [decider.decide_read(path).action for path in ("input/out/a", "granted/a", "INPUT/a")] == ["deny"] * 3


def test_the_root_may_be_a_link(root):
    link = root.parent / "link"
    link.symlink_to(root)
    decider = Boundary(Permissions(read={**EVERYTHING, "deny": [".env"]}), link)
    for path in ("README.md", link / "README.md", root / "README.md"):
        assert decider.decide_read(path).action == "allow"
    assert decider.decide_read(link / ".env").rule == "read.deny: .env"


def test_a_relative_path_starts_at_the_working_folder(boundary, root):
    decider = boundary(read={"allow": ["input/**"]})
    assert decider.decide_read("a.txt", cwd=root / "input").action == "allow"
    assert decider.decide_read("input/a.txt", cwd="src").action == "deny"


@pytest.mark.parametrize("path", ["a\0b", "", None, 5, b"a", ["a"], "\ud800"])
def test_what_is_no_path_is_denied_even_where_the_rest_is_deferred(boundary, path):
    ruling = boundary(read=EVERYTHING, otherwise="defer").decide_read(path)
    assert (ruling.action, ruling.rule) == ("deny", "invalid call")


def test_a_path_through_a_process_is_not_deferred(boundary):
    assert boundary(otherwise="defer").decide_read("/proc/self/cwd/.env").action == "ask"


def test_a_folder_is_read_moved_or_removed_only_with_all_that_it_holds(boundary):
    decider = boundary(read={**EVERYTHING, "deny": ["**/*.pem"]}, write={**EVERYTHING, "deny": ["new/**/*.txt"]})
    assert decider.decide_read("src").rule == "read.deny: **/*.pem"
    assert decider.decide_write("src").rule == "read.deny: **/*.pem"
    assert decider.decide("move_file", {"source": "src", "destination": "b"}).rule == "read.deny: **/*.pem"
    assert decider.decide("move_file", {"source": "input", "destination": "new"}).rule == "write.deny: new/**/*.txt"
    assert decider.decide("move_file", {"source": "input", "destination": "b"}).action == "allow"
    assert decider.decide("directory_tree", {"path": "src"}).action == "allow"


def test_a_grant_for_a_folder_is_no_grant_for_what_it_holds(boundary):
    assert boundary(read={"allow": ["src/*"]}).decide_read("src/keys").rule == "otherwise"


def test_reading_a_folder_follows_its_links_and_gets_out_of_loops(boundary, root):
    decider = boundary(read={**EVERYTHING, "deny": [".env"]})
    (root / "input/again").symlink_to(".")
    assert decider.decide_read("input").action == "allow"
    (root / "input/settings").symlink_to("../.env")
    assert decider.decide_read("input").rule == "read.deny: .env"


def test_a_folder_that_is_too_large_to_check_is_not_allowed(boundary, monkeypatch):
    monkeypatch.setattr(survey, "MAX_ENTRIES", 3)
    search = "Grep", {"pattern": "a"}
    ruling = boundary(read={**EVERYTHING, "deny": ["**/*.key"]}, otherwise="defer").decide(*search)
    assert (ruling.action, ruling.rule) == ("ask", "not understood")
    assert boundary(read={**EVERYTHING, "deny": ["~/.ssh/**"]}).decide(*search).action == "allow"


@pytest.mark.parametrize("otherwise", ["deny", "ask", "defer"])
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write_file", {"path": "conf/policy.yaml"}),
        ("Edit", {"file_path": "CONF/policy.yaml"}),
        ("Write", {"file_path": "alias/policy.yaml"}),
        ("create_directory", {"path": ".handrail/new"}),
        ("move_file", {"source": "conf", "destination": "old"}),
        ("move_file", {"source": "input", "destination": ".handrail"}),
        ("move_file", {"source": "README.md", "destination": "conf/policy.yaml"}),
        ("apply_patch", {"command": "*** Begin Patch\n*** Delete File: conf/policy.yaml\n*** End Patch"}),
    ],
)
def test_no_rule_makes_the_policy_or_the_store_writable(boundary, root, tool, arguments, otherwise):
    if "alias/" in str(arguments):
        (root / "alias").symlink_to("conf")
    decider = boundary(read=EVERYTHING, write=EVERYTHING, tools={"allow": ["*"]}, otherwise=otherwise)
    ruling = decider.decide(tool, arguments)
    assert (ruling.action, ruling.rule) == ("deny", "protected")
    assert decider.decide_read("conf/policy.yaml").action == decider.decide_write("conf/other").action == "allow"


@pytest.mark.parametrize(("on_disk", "given"), [("caf\u00e9", "cafe\u0301"), ("\N{KELVIN SIGN}", "K")])
def test_a_link_is_followed_under_any_unicode_form_of_its_name(boundary, root, on_disk, given):
    (root / "input" / on_disk).symlink_to("../protected")
    decide_read = boundary(read={"allow": ["input/**"], "deny": ["protected/**"]}).decide_read
    assert decide_read(f"input/{given}/marker.txt").rule == "read.deny: protected/**"
    assert decide_read(f"input/{given}s/marker.txt").action == "allow"

import pytest

from handrail.policy.permissions import Boundary, Permissions

FILES = [
    ".env",
    ".git/HEAD",
    ".handrail/store.db",
    "README.md",
    "conf/policy.yaml",
    "input/a.txt",
    "output/old.txt",
    "protected/marker.txt",
    "review/note.txt",
    "src/app.py",
    "src/keys/server.pem",
]


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A small repository, beside an empty home folder."""
    root = tmp_path.resolve() / "work"
    for name in FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"text of {name}\n")
    (root / ".gitignore").write_text(".env\n")
    (root.parent / "home").mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(root.parent / "home"))
    return root


@pytest.fixture
def boundary(root):
    def build(**permissions):
        protected = [root / "conf/policy.yaml", root / ".handrail"]
        return Boundary(Permissions.model_validate(permissions), root, protected)

    return build

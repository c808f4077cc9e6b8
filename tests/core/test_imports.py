import sys

from handrail.core.imports import import_function


def test_a_users_file_does_not_take_the_place_of_a_standard_module(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "mailbox", raising=False)
    (tmp_path / "mailbox.py").write_text("def agent(): return 'mine'")
    function, _ = import_function("mailbox.py:agent", tmp_path)
    import mailbox

    assert (function(), mailbox.Maildir.__name__) == ("mine", "Maildir")

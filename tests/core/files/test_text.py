import os
import subprocess
import sys
from pathlib import Path

import pytest

from handrail import InputError
from handrail.core.files.text import read_text, writing


def test_standard_input_stays_open_after_it_is_read():
    code = "import os, pathlib, handrail.core.files.text as f; print(f.read_text(pathlib.Path('-'))); os.fstat(0)"
    ran = subprocess.run([sys.executable, "-c", code], input="Hi", capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("Hi\n", "")


def test_a_pipe_from_the_shell_is_read():
    reader, writer = os.pipe()
    with os.fdopen(reader), os.fdopen(writer, "w") as pipe:
        pipe.write("Hi")
        pipe.close()
        assert read_text(Path(f"/dev/fd/{reader}")) == "Hi"


def test_a_file_that_cannot_be_written_is_named_with_the_cause(tmp_path):
    why = "Permission denied" if os.name == "nt" else "Is a directory"
    with pytest.raises(InputError, match=f"{tmp_path.name}: cannot be written: {why}"), writing(tmp_path):
        tmp_path.write_text("")

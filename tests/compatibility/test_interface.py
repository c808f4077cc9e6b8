import runpy
from pathlib import Path

HERE = Path(__file__).parent


def test_the_public_interface_is_the_one_on_record():
    now = set(runpy.run_path(str(HERE / "surface.py"))["surface"]())
    recorded = set((HERE / "interface.txt").read_text().splitlines())
    assert recorded - now == set(), "users rely on these. Keep them working: see docs/extending.md"
    assert now - recorded == set(), "if these are meant to be kept for ever, run: make interface"

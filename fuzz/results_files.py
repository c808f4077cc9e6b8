"""Any bytes as a `results.json` or a file of reviews: only `InputError` escapes, and what is read can be reported.

The first byte picks the kind of file.
"""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["handrail.results"]):
    from handrail import InputError, load_results
    from handrail.results.comparison import comparison_of
    from handrail.results.reports.comparison import as_json, as_markdown
    from handrail.results.reports.html import render
    from handrail.results.results_file import ResultsFile
    from handrail.results.review_log import import_reviews
    from handrail.results.runs import Results
    from handrail.store import Store

from seeded import fuzz

STORED = Path(__file__).parents[1] / "tests/compatibility/format-1"
SEEDS = ["j" + (STORED / "results.json").read_text(), "r" + (STORED / "reviews.jsonl").read_text()]
EARLIER = ResultsFile(STORED / "results.json")


def one_input(data):
    with tempfile.TemporaryDirectory() as folder, suppress(InputError):
        (file := Path(folder, "input")).write_bytes(data[1:])
        if data[:1] == b"j":
            load_results(file).rows()
            for comparison in (comparison_of(EARLIER, ResultsFile(file)), comparison_of(ResultsFile(file), EARLIER)):
                as_json(comparison), as_markdown(comparison)
        elif data[:1] == b"r":
            with Store.open(shutil.copytree(STORED / "store", Path(folder, "store"))) as store:
                import_reviews(store, file)
                results = Results(store, store.run("latest"))
                "".join(render(results, results.cases()))


if __name__ == "__main__":
    fuzz(one_input, SEEDS)

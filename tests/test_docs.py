import re
import runpy
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]
MANUAL = sorted(REPOSITORY.glob("docs/**/*.md"))
PAGES = [*sorted(REPOSITORY.glob("*.md")), *MANUAL, REPOSITORY / "benchmarks/README.md"]
CODE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_every_link_leads_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub("`[^`]*`", "", page.read_text())):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (REPOSITORY / "README.md").read_text()
    assert [page.name for page in MANUAL if f"({page.relative_to(REPOSITORY).as_posix()})" not in readme] == []


def test_the_reference_is_current():
    folder = REPOSITORY / "docs/reference"
    made = runpy.run_path(str(folder / "generator.py"))["pages"]()
    assert {page.name: page.read_text() for page in folder.glob("*.md")} == made, "run: make docs"


def test_the_pages_that_the_code_mentions_exist():
    files = [
        file for folder in ("src", "benchmarks", "examples", "fuzz") for file in REPOSITORY.glob(f"{folder}/**/*.*")
    ]
    texts = [file.read_text() for file in files if file.suffix in (".py", ".md", ".yaml", ".html", ".js")]
    mentioned = {name for text in texts for name in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert mentioned
    assert [name for name in mentioned if not (REPOSITORY / name).exists()] == []

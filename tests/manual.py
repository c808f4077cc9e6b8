"""The pages of the manual by name, with those of 0.1.0 as `0.1.0/NAME`, and the examples in them."""

import re
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
_RELEASED = re.split(r"^## (\S+\.md)$", (REPOSITORY / "tests/compatibility/manual-0.1.0.md").read_text(), flags=re.M)

PAGES = {page.name: page.read_text() for page in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]}
PAGES |= {f"0.1.0/{name}": text for name, text in zip(_RELEASED[1::2], _RELEASED[2::2], strict=True)}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def needs_a_framework(code):
    return "handrail.frameworks" in code or "agent.py:target" in code

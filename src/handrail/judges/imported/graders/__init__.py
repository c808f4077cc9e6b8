"""promptfoo's assertions, each graded as promptfoo does. Importing a module enters its graders in `GRADERS`."""

from handrail.judges.imported.graders import external, response, structure, text  # noqa: F401
from handrail.judges.imported.graders.assertion import GRADERS, Assertion, Output
from handrail.judges.imported.graders.structure import formats
from handrail.judges.imported.graders.text import CONTAINS

__all__ = ["CONTAINS", "GRADERS", "Assertion", "Output", "formats"]

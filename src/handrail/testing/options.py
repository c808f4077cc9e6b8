"""What the plugin's options mean for a suite."""

from pathlib import Path

import pytest

from handrail.core.printable import printable
from handrail.core.problems import InputError
from handrail.core.redaction import redact
from handrail.report import ReportFiles


def store_folder(config: pytest.Config) -> Path:
    return config.invocation_params.dir / str(config.getoption("handrail_store"))


def report_files(config: pytest.Config, suite: Path) -> ReportFiles:
    """A suite's folder is named after its file, so it is the same whichever other suites are run."""
    out, formats = config.getoption("handrail_out"), config.getoption("handrail_formats")
    if not (out or formats):
        return ReportFiles(None, None)
    place = suite.relative_to(config.rootpath if suite.is_relative_to(config.rootpath) else suite.anchor)
    name = place.name.removesuffix(".yaml").removesuffix(".suite")
    return ReportFiles(config.invocation_params.dir / (out or "out") / place.with_name(name), formats and [formats])


def worded(error: InputError) -> str:
    return printable(redact(str(error)))

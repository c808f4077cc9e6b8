import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from handrail.core.printable import printable
from handrail.core.problems import InputError


def _examples(incomplete: str) -> list[str]:
    from handrail.suite.examples import example_names

    return [name for name in example_names() if name.startswith(incomplete)]


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write it.")] = Path(),
    example: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="starter (the default), insurance, guardrails, invoices, coding-agent or qa-login.",
            autocompletion=_examples,
        ),
    ] = None,
    prompt: Annotated[
        Path | None,
        typer.Option(metavar="FILE", exists=True, dir_okay=False, help="Draft a suite from this system prompt."),
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The URL of a model that drafts judges and trap cases.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="That model's name.")] = None,
    key_variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="The environment variable that holds its key.")
    ] = None,
    api: Annotated[Literal["openai", "anthropic"] | None, typer.Option(help="Its API. By default, openai.")] = None,
) -> None:
    """Write a first suite, from an example or your system prompt."""
    if prompt and example:
        raise InputError("--prompt and --example each write a suite. Give one of them.")
    if (base_url or model or key_variable or api) and not (prompt and base_url and model):
        raise InputError("To draft with a model, give all of --prompt, --base-url and --model.")
    run = f"handrail run {shlex.quote(str(folder))}"
    if prompt:
        from handrail.suite.drafting import Author, draft_suite

        author = Author.at(base_url, model, api or "openai", key_variable) if base_url and model else None
        files, account = draft_suite(prompt, folder, author)
        meanwhile = "the model stands in for it" if author else "every trial is an error"
        advice = [
            *account,
            f"Name your agent under `target:` in {files[0]}. Until then, {meanwhile}.",
            "",
            f"Next: {run}",
        ]
    else:
        from handrail.suite.examples import copy_example

        files = copy_example(example or "starter", folder)
        readme = folder / "README.md"
        advice = [f"Next: {run}" if folder / "suite.yaml" in files else f"Next: read {readme}"]
        if {readme, folder / "suite.yaml"} <= {*files}:
            advice.insert(0, f"{readme} says what to try.")
    print(printable("\n".join([*(f"Wrote {file}" for file in files), "", *advice])))

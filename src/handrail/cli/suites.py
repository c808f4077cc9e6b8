"""The commands that help to write a suite."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from handrail.cli.options import (
    DEFAULT_STORE,
    MockConfig,
    MockProvider,
    Providers,
    Repeat,
    Scenarios,
    StoreFolder,
)
from handrail.core.errors import InputError
from handrail.core.files.locations import as_typed
from handrail.core.text import printable


def _examples(incomplete: str) -> list[str]:
    from handrail.evals.suite.scaffold import example_names

    return [name for name in example_names() if name.startswith(incomplete)]


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write it.")] = Path(),
    example: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="starter (the default), insurance, rag, guardrails, airline, inbox, invoices, coding-agent or "
            "qa-login.",
            autocompletion=_examples,
        ),
    ] = None,
    prompt: Annotated[
        Path | None,
        typer.Option(metavar="FILE", exists=True, dir_okay=False, help="Draft a suite from this system prompt."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="A model that drafts trap cases, and is the judge.")
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="That model's URL, unless it is named as PROVIDER/MODEL.")
    ] = None,
    key_variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="The environment variable that holds its key.")
    ] = None,
    api: Annotated[
        Literal["openai", "responses", "anthropic", "gemini"] | None, typer.Option(help="Its API. By default, openai.")
    ] = None,
) -> None:
    """Write a first suite, from an example or your system prompt."""
    if prompt and example:
        raise InputError("--prompt and --example each write a suite. Give one of them.")
    if (base_url or model or key_variable or api) and not (prompt and model and (base_url or "/" in model)):
        raise InputError("To draft with a model, give --prompt, and --model as PROVIDER/MODEL or with --base-url.")
    run = f"handrail run {as_typed(folder)}"
    if prompt:
        from handrail.evals.importers.system_prompt.author import Author
        from handrail.evals.importers.system_prompt.writer import draft_suite

        author = Author.at(base_url, model, api, key_variable) if model else None
        files, account = draft_suite(prompt, folder, author)
        advice = [*account, "", f"Next: {run}"]
    else:
        from handrail.evals.suite.scaffold import copy_example

        files = copy_example(example or "starter", folder)
        readme = folder / "README.md"
        advice = [f"Next: {run}" if folder / "suite.yaml" in files else f"Next: read {readme}"]
        if {readme, folder / "suite.yaml"} <= {*files}:
            advice.insert(0, f"{readme} says what to try.")
    print(printable("\n".join([*(f"Wrote {file}" for file in files), "", *advice])))


def checks(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Show this check in full.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the reference page.")] = False,
) -> None:
    """List the checks that suites and policies can use."""
    from handrail.results.reports import catalogue

    print(catalogue.reference_page() if markdown else catalogue.describe(name) if name else catalogue.overview())


def schema(
    kind: Annotated[Literal["suite", "policy"], typer.Argument(metavar="[KIND]", help="suite or policy.")] = "suite",
) -> None:
    """Print the JSON Schema of a suite or a policy, for editors."""
    from handrail.evals.suite.scaffold import schema_text

    print(schema_text(kind), end="")


def import_(
    project: Annotated[
        Path, typer.Argument(metavar="PROJECT", help="A promptfooconfig.yaml or a config.arena.yaml, or its folder.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Write the files to this folder.")] = Path(),
    scenarios: Scenarios = None,
    providers: Providers = None,
    mock_provider: MockProvider = False,
    mock_config: MockConfig = None,
) -> None:
    """Write a promptfoo or PromptArena project as a native suite."""
    from handrail.evals.importers.export import export
    from handrail.evals.importers.promptarena.choices import Choices

    files, gaps, variables = export(project, Choices.typed(scenarios, providers, mock_provider, mock_config), out)
    never = ["These never pass until you replace them:", *(f"  {gap}" for gap in gaps)] if gaps else []
    keys = [f"The project's keys were left out. Set them in the environment: {', '.join(variables)}"] * bool(variables)
    lines = [*(f"Wrote {file}" for file in files), *never, *keys, f"Next: handrail run {as_typed(files[0])}"]
    print(printable("\n".join(lines)))


def save(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, latest, previous, a results.json or a log.")],
    case: Annotated[str, typer.Argument(metavar="CASE", help="A case's id, or the number of a log's line.")],
    repeat: Repeat = None,
    turn: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The live turn. By default, the first that failed, or the last."),
    ] = None,
    scripted: Annotated[
        bool, typer.Option("--scripted", help="Make every turn live, for a target that takes no history.")
    ] = False,
    with_prompt: Annotated[bool, typer.Option("--with-prompt", help="Keep the recorded system prompt.")] = False,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> None:
    """Print a logged or failed conversation as a case.

    Append it to a YAML file of cases. Its history is given to the agent, and its last turn is live.
    """
    from handrail.evals.suite.saved import find_conversation, saved_case

    said = find_conversation(run, case, repeat, store_folder)
    text, notes = saved_case(said, turn, scripted=scripted, with_prompt=with_prompt)
    print(printable("".join(f"{note}\n" for note in notes)), end="", file=sys.stderr)
    print("\n" + text, end="")  # The file that it is appended to may not end its last line.

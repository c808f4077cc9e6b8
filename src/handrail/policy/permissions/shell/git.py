"""What git's subcommands plainly touch."""

# ruff: noqa: PTH110, PTH120

import os
import re
from dataclasses import replace

from handrail.policy.permissions.paths import real
from handrail.policy.permissions.search import Search
from handrail.policy.permissions.shell.invocation import Invocation, Options
from handrail.policy.permissions.shell.programs import copies, searched

_VALUED = "-C -c --git-dir --work-tree --namespace --config-env"
_VALUED_IN = {
    "grep": "-A -B -C -f -m",
    "checkout": "-b -B --orphan",
    "restore": "-s --source",
    "archive": "-o",
    "format-patch": "-o --output-directory",
    "clone": "-b -c -j -o --branch --config --depth --filter --origin",
    "init": "-b --initial-branch",
    "worktree": "-b -B",
}
_HARMLESS_FLAGS = {"-C", "-P", "-h", "-v", "--help", "--version", "--no-pager", "--no-optional-locks"}
_HARMLESS_SETTING = re.compile(r"(?:user\.(?:name|email)|color\.\w+|core\.quotepath|core\.pager(?==cat$))=.*", re.I)


def survey_git(run: Invocation) -> list[str]:
    """Notes what the subcommand plainly touches. Returns the arguments from the subcommand on."""
    options = Options.parse(run.arguments, _VALUED, in_front=True)
    for flag, value in options.given:
        if flag not in _HARMLESS_FLAGS and not (flag == "-c" and _HARMLESS_SETTING.fullmatch(value)):
            run.survey.unknown(f"git {flag} {value}", "can change what git runs, or where", may_change=False)
    if not options.operands:
        return run.arguments
    subcommand, *arguments = options.operands
    inner = replace(run, arguments=arguments, cwd=run.path(*options.values("-C")))
    if options.has("-C"):
        inner.mention_arguments()
    # In `HEAD:path` and `:/path`, the path starts at the top of the repository.
    for word in arguments:
        if ":" in word:
            replace(inner, cwd=_top(inner)).mention(word.rpartition(":")[2].lstrip("/"))
    _survey_subcommand(subcommand, inner)
    return options.operands


def _top(run: Invocation) -> str:
    folder = real(run.cwd)
    while (parent := os.path.dirname(folder)) != folder and not os.path.exists(f"{folder}/.git"):
        folder = parent
    return run.survey.root if parent == folder else folder


def _survey_subcommand(subcommand: str, run: Invocation) -> None:
    options = Options.parse(run.arguments, f"-e --output {_VALUED_IN.get(subcommand, '')}")
    run.writes(options.values("--output -o" if subcommand == "archive" else "--output"))
    run.fills(_new_folders(subcommand, options))
    match subcommand:
        case "rm":
            run.removes(options.operands, grant=not options.has("-n --cached --dry-run"))
        case "mv":
            copies(run, moves=True)
        case "restore":
            run.writes(options.operands, grant=options.has("-W --worktree") or not options.has("-S --staged"))
        case "checkout":
            paths = run.arguments[run.arguments.index("--") :] if "--" in run.arguments else []
            for name in options.operands:  # Any other is a branch.
                run.writes([name], grant=name in paths or os.path.lexists(run.path(name)))
        case "clone" | "fetch" | "pull" | "push" | "ls-remote" | "remote" | "submodule":
            run.mention_hosts()
        case "ls-files":
            for name in options.operands or ["*"]:
                is_glob = "*" in name
                run.survey.lists(run.path("" if is_glob else name), Search(globs=(name,) * is_glob))
        case "clean" if not options.has("-n --dry-run"):
            run.removes(options.operands or ["."])
        case "diff" if options.has("--no-index"):
            run.reads(options.operands)
        case "grep":
            search = Search(skips_ignored=not options.has("--no-index --no-exclude-standard"), globs=("!.git/",))
            names = searched(options)
            # A revision or a glob may stand for any file.
            run.reads(names if all(map(os.path.exists, run.paths(names))) else ["."], search)


def _new_folders(subcommand: str, options: Options) -> list[str]:
    """Those that it fills with files whose names are not known."""
    match subcommand, options.operands:
        case "format-patch", _ if not options.has("--stdout"):
            return options.values("-o --output-directory") or ["."]
        case ("init", [folder]) | ("worktree", ["add", folder, *_]) | ("clone", [_, *_, folder]):
            return [folder]
        case "clone", [url]:
            return [re.split("[/:]", url.rstrip("/"))[-1].removesuffix(".git")]
    return []

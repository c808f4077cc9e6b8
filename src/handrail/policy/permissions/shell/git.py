"""What git's subcommands plainly touch."""

import os
import re
import shlex
from dataclasses import replace

from handrail.policy.permissions.paths import real
from handrail.policy.permissions.search import AS_GIT_DOES, Search
from handrail.policy.permissions.shell.arguments import GIT_VALUED
from handrail.policy.permissions.shell.invocation import Invocation, Options
from handrail.policy.permissions.shell.programs import copies, searched
from handrail.policy.permissions.shell.repository import Stamp, top_of, tracked_in
from handrail.policy.permissions.shell.values import Name, Text

_VALUED_IN = {
    "grep": "-A -B -C -f -m",
    "commit": "-C -F -c -m -t --file --message",
    "checkout": "-b -B --orphan",
    "restore": "-s --source",
    "archive": "-o",
    "format-patch": "-o --output-directory",
    "clone": "-b -c -j -o --branch --config --depth --filter --origin",
    "init": "-b --initial-branch",
    "worktree": "-b -B",
}
_HARMLESS_FLAGS = {"-C", "-P", "-h", "-v", "--help", "--version", "--no-pager", "--no-optional-locks"}
_HARMLESS_SETTING = r"""(?xi)
    (?: user\.(?:name|email) | (?:color|advice)\.\w+ | core\.(?:quotepath|autocrlf) | init\.defaultbranch )=.*
  | (?:core\.pager|pager\.\w+)=(?:cat)? | (?:core|sequence)\.editor=(?:true|:) | (?:commit|tag)\.gpgsign=false
"""
_FORCING_SETTING = r"(?i)remote\..+\.(?:push=\+.*|mirror(?:=(?!false).*)?)"
_CONFIG_VERBS = ("get", "list", "set", "unset", "edit", "rename-section", "remove-section")
_CONFIG_READS = """-l -z --bool --get --get-all --get-regexp --global --int --list --local --name-only --null
    --show-origin --show-scope --system --worktree"""


def survey_git(run: Invocation) -> list[str]:
    """Notes what the subcommand plainly touches. Returns the arguments from the subcommand on."""
    options = Options.parse(run.arguments, GIT_VALUED, in_front=True)
    for flag, value in options.given:
        if flag not in _HARMLESS_FLAGS and not (flag == "-c" and re.fullmatch(_HARMLESS_SETTING, value)):
            run.survey.unknown(f"git {flag} {value}", "can change what git runs, or where", may_change=False)
    if not options.operands:
        return run.arguments
    subcommand, *arguments = options.operands
    inner = replace(run, arguments=arguments, cwd=run.path(*options.values("-C")))
    if options.has("-C"):
        inner.mention_arguments()
    # In `HEAD:path` and `:/path`, the path starts at the top of the repository.
    for word in arguments:
        if ":" in word and not isinstance(word, Text):
            replace(inner, cwd=top_of(inner.cwd) or run.survey.root).mention(word.rpartition(":")[2].lstrip("/"))
    _survey_subcommand(subcommand, inner)
    if plain := _in_plain_words(subcommand, arguments, options.values("-c")):
        run.survey.spelling(["git", *run.arguments], ["git", *plain])
    return options.operands


def scripts_of_git(run: Invocation) -> tuple[list[str], str]:
    """The commands that it is told to run, and the top of the repository, where they start."""
    options = Options.parse(run.arguments, GIT_VALUED, in_front=True)
    subcommand, *arguments = options.operands or [""]
    scripts: list[str] = []
    match subcommand, Options.parse(arguments, in_front=True).operands:
        case "rebase", _:
            scripts = Options.parse(arguments, "-x --exec -s -X").values("-x --exec")
        case "bisect", ["run", *words]:
            scripts = [shlex.join(words)]
        case "submodule", ["foreach", *rest] if words := Options.parse(rest, in_front=True).operands:
            scripts = [f"{words[0]} {shlex.join(words[1:])}"]
    if not scripts:
        return [], run.cwd
    cwd = run.path(*options.values("-C"))
    return scripts, top_of(cwd) or cwd


def _in_plain_words(subcommand: str, arguments: list[str], settings: list[str]) -> list[str]:
    """The same command as a rule would spell it, where git has other ways to say it."""
    for name, _, value in (setting.partition("=") for setting in settings):
        if name.lower() == f"alias.{subcommand.lower()}" and (words := value.removeprefix("!git ").split()):
            return _in_plain_words(words[0], [*words[1:], *arguments], []) or [*words, *arguments]
    match subcommand:
        case "push" | "send-pack" | "http-push":
            options = Options.parse(arguments, "-o --push-option")
            refspecs = [word.lstrip("\"'") for word in options.operands]  # One that is not known is still in quotes.
            forces = options.has("-f --force --mirror") or any(word.startswith("+") for word in refspecs)
            forces = forces or any(re.fullmatch(_FORCING_SETTING, each) for each in settings)
            deletes = options.has("-d --delete --mirror --prune") or any(re.match(r"\+?:.", word) for word in refspecs)
            implied = [*("--force", "-f") * forces, *("--delete", "-d") * deletes]
            return ["push", *arguments, *implied] if implied or subcommand != "push" else []
        case "commit":
            words = [word for word in arguments if word not in ("-uno", "-unormal")]
            skips = Options.parse(words, _VALUED_IN["commit"]).synonyms("-n --no-verify")
            return ["commit", *arguments, *skips] if skips else []
        case "branch":
            options = Options.parse(arguments)
            forces_removal = options.has("-D") or (options.has("-d --delete") and options.has("-f --force"))
            return ["branch", *arguments, "-D", "-d", "--delete", "-f", "--force"] if forces_removal else []
        case "clean" if not _is_dry_run(arguments):  # A setting can make -f needless.
            return ["clean", *arguments, "--force", "-f"]
        case "config" if arguments and arguments[0] not in _CONFIG_VERBS:
            options = Options.parse(arguments, in_front=True)
            flags = {flag for flag, _ in options.given}
            only_reads = len(options.operands) < 2 or any(flag.startswith("--get") for flag in flags)
            only_reads = only_reads and flags <= set(_CONFIG_READS.split()) and options.operands != ["edit"]
            return ["config", "get" if only_reads else "set", *arguments]
    return []


def _is_dry_run(arguments: list[str]) -> bool:
    flags = {flag for flag, _ in Options.parse(arguments, "-e").given}
    return not flags.isdisjoint(("-n", "--dry-run")) and flags <= {"-n", "--dry-run", "-d", "-f", "-x", "-X", "-e"}


def _clean(run: Invocation, options: Options) -> None:
    """It leaves tracked and ignored files alone, as far as earlier commands leave those as they are."""
    top = top_of(run.cwd)
    is_first = not any(each.kind in ("command", "write") for each in run.survey.accesses)
    is_plain = is_first and {flag for flag, _ in options.given} <= {"-d", "-f", "-q", "--force"}
    tracked = tracked_in(top) if top and is_plain and all(map(os.path.isdir, run.paths(options.operands))) else None
    if tracked is None:
        return run.removes(options.operands or ["."])
    for folder in run.paths(options.operands or ["."]):
        files = run.survey.files(real(folder), AS_GIT_DOES)
        run.removes(path for path in files if path not in tracked)
    return None


def _restores(run: Invocation, names: list[str], *, from_index: bool) -> None:
    """In a folder, it changes the files that were edited. From a commit, it may change any that is tracked."""
    for folder in map(real, filter(os.path.isdir, run.paths(names))):
        tracked = tracked_in(top) if (top := top_of(folder)) else {}
        if tracked is None:
            run.removes([folder], grant=False)
            continue
        inside = (path for path in tracked if path.startswith(f"{folder}/"))
        run.writes((path for path in inside if not from_index or _stamp_of(path) != tracked[path]), grant=False)


def _takes_back_edits(subcommand: str, options: Options, run: Invocation) -> None:
    if subcommand not in ("checkout", "reset", "stash", "switch") or not (top := top_of(run.cwd)):
        return
    names_files = "--" in run.arguments or any(map(os.path.lexists, run.paths(options.operands)))
    if subcommand == "stash":
        _stashes(run, top)
    elif options.has("--hard -f --force --discard-changes") and not (subcommand == "checkout" and names_files):
        _restores(run, [top], from_index=True)


def _stashes(run: Invocation, top: str) -> None:
    """With `-u`, it also removes the files that are not tracked."""
    options = Options.parse(run.arguments, "-m --message")
    verb, *names = options.operands if options.operands and run.arguments[0][:1] != "-" else ["push", *options.operands]
    if verb not in ("push", "save"):
        return
    names = (verb == "push" and names) or [top]
    run.writes(filter(os.path.isfile, run.paths(names)), grant=False)
    _restores(run, names, from_index=True)
    for folder in filter(os.path.isdir, run.paths(names)) if options.has("-u --include-untracked") else ():
        tracked = tracked_in(top) or {}
        run.removes((path for path in run.survey.files(real(folder), AS_GIT_DOES) if path not in tracked), grant=False)


def _stamp_of(path: str) -> Stamp | None:
    try:
        return int((stat := os.lstat(path)).st_mtime), stat.st_size
    except OSError:
        return None


def _survey_subcommand(subcommand: str, run: Invocation) -> None:
    options = Options.parse(run.arguments, f"-e --output {_VALUED_IN.get(subcommand, '')}")
    run.writes(options.values("--output -o" if subcommand == "archive" else "--output"))
    run.fills(_new_folders(subcommand, options))
    _takes_ignored_files(subcommand, options, run)
    _takes_back_edits(subcommand, options, run)
    match subcommand:
        case "rm":
            removed = (name for name in options.operands if not isinstance(name, Name))
            run.removes(removed, grant=not options.has("-n --cached --dry-run"))
        case "mv":
            copies(run, moves=True)
        case "restore":
            run.writes(
                options.operands, grant=(on_disk := options.has("-W --worktree") or not options.has("-S --staged"))
            )
            if on_disk:
                _restores(run, options.operands, from_index=not options.has("-s --source -S --staged"))
        case "checkout":
            paths = run.arguments[run.arguments.index("--") :] if "--" in run.arguments else []
            for name in options.operands:  # Any other is a branch.
                run.writes([name], grant=name in paths or os.path.lexists(run.path(name)))
            from_index = all(name in paths or os.path.lexists(run.path(name)) for name in options.operands)
            _restores(run, options.operands, from_index=from_index)
        case "clone" | "fetch" | "pull" | "push" | "ls-remote" | "remote" | "submodule":
            run.mention_hosts()
        case "ls-files":
            _lists(run, options.operands or ["*"])
        case "clean" if not _is_dry_run(run.arguments):
            _clean(run, options)
        case "diff" if options.has("--no-index"):
            run.reads(options.operands)
        case "grep":
            search = replace(AS_GIT_DOES, skips_ignored=not options.has("--no-index --no-exclude-standard"))
            names = searched(options)
            # A revision or a glob may stand for any file.
            run.reads(names if all(map(os.path.exists, run.paths(names))) else ["."], search)


def _takes_ignored_files(subcommand: str, options: Options, run: Invocation) -> None:
    if subcommand == "add" and options.has("-f --force"):
        run.reads(options.operands or [top_of(run.cwd) or "."])
    elif subcommand == "stash" and Options.parse(run.arguments, "-m --message").has("-a --all"):
        run.removes([top_of(run.cwd) or "."])


def _lists(run: Invocation, pathspecs: list[str]) -> None:
    for name in pathspecs:
        is_glob = "*" in name
        run.survey.lists(run.path("" if is_glob else name), Search(globs=(name,) * is_glob))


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

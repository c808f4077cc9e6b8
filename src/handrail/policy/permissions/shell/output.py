"""What well-known commands print, as far as that can be told without running them."""

# ruff: noqa: PTH112

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from handrail.policy.permissions.commands import program_of
from handrail.policy.permissions.paths import beneath, real, slashed, tidy
from handrail.policy.permissions.search import AS_GIT_DOES, Search
from handrail.policy.permissions.shell import repository
from handrail.policy.permissions.shell.find import found_by
from handrail.policy.permissions.shell.invocation import Invocation, Options
from handrail.policy.permissions.shell.programs import GREP_VALUED, RG_VALUED, grep_search, rg_search
from handrail.policy.permissions.shell.values import HASH, NUMBER, Unknown, Value

MOST_NAMES = 10_000
_LARGEST_FILE = 2**20

_A_NUMBER = Value((NUMBER,))
_NUMBERS = r"nproc(?: --all)?|getconf _NPROCESSORS_ONLN|sysctl -n hw\.(?:ncpu|logicalcpu|physicalcpu)|id -[ug]"
_KEEP_HEAD = {"add", "commit", "diff", "fetch", "log", "ls-files", "merge-base", "pull", "push", "rev-parse", "show"}
_KEEP_HEAD |= {"status"}


def printed_by(words: list[str], run: Invocation, piped: Value | None) -> Value | None:
    """`piped` is what it is given by the command before it, where that is known."""
    if re.fullmatch(_NUMBERS, " ".join(words)) and not any(" " in word for word in words):
        return _A_NUMBER
    if piped and words[0] in _FILTERS:
        return _filtered(words[0], run.arguments, piped) if piped.is_list else None
    value = _PRINTERS[words[0]](run) if words[0] in _PRINTERS else None
    return None if value is None or len(value.texts) > MOST_NAMES else value


def _has_only(options: Options, flags: str) -> bool:
    return {flag for flag, _ in options.given} <= set(flags.split())


def _list_of(names: Iterable[str], *, may_be_empty: bool) -> Value:
    texts = sorted(names)
    return Value((*texts, *[""] * (may_be_empty or not texts)), is_list=True)


_FILTERS = {
    "head": ("-n -0 -1 -2 -3 -4 -5 -6 -7 -8 -9", "-n"),
    "tail": ("-n -0 -1 -2 -3 -4 -5 -6 -7 -8 -9", "-n"),
    "sort": ("-V -f -n -r -u -z", ""),
    "uniq": ("", ""),
    "grep": ("-E -F -i -v -w -x -z", ""),
}
"""With these flags, of which the second take a value, they pass on whole lines and add nothing."""


def _filtered(program: str, arguments: list[str], lines: Value) -> Value | None:
    flags, valued = _FILTERS[program]
    options = Options.parse(arguments, valued)
    if not _has_only(options, flags) or len(options.operands) != (program == "grep"):
        return None
    names = [name for name in lines.texts if name]
    if program == "grep" and _has_only(options, "-E"):
        endings = r"\\\.(?:\w+|\([\w|]+\))\$" if options.given else r"\\\.\w+\$"
        if re.fullmatch(endings, pattern := options.operands[0], re.ASCII):
            names = [name for name in names if re.search(pattern, name, re.MULTILINE) or not name.isprintable()]
    return _list_of(names, may_be_empty=program not in ("sort", "uniq") or "" in lines.texts)


def _echo(run: Invocation) -> Value | None:
    text = " ".join(run.arguments)
    return None if re.match("-[neE]", text) or "\\" in text else Value((text.rstrip("\n"),))


def _part_of_path(part: Callable[[str], str]) -> Callable[[Invocation], Value | None]:
    def printer(run: Invocation) -> Value | None:
        is_plain = len(run.arguments) == 1 and re.fullmatch(r"(?!-)/?[^/\\\n]+(?:/[^/\\\n]+)*", run.arguments[0])
        return Value((part(run.arguments[0]) or ".",)) if is_plain else None

    return printer


def _realpath(run: Invocation) -> Value | None:
    match run.arguments:
        case [name] if not name.startswith("-") and name and os.path.lexists(run.path(name)):
            return Value((real(run.path(name)),))
    return None


def _date(run: Invocation) -> Value | None:
    match [word for word in run.arguments if word != "-u"]:
        case [layout] if re.fullmatch(r"\+(?:%[YmdHMSsFTjy]|[\w .:/-])+", layout):
            layout = layout[1:].replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S")
            return Value((re.sub("(?:%.)+", NUMBER, layout),))
    return None


def _seq(run: Invocation) -> Value | None:
    if len(run.arguments) not in (1, 2) or not all(re.fullmatch("0|[1-9][0-9]{0,3}", word) for word in run.arguments):
        return None
    first, last = map(int, ["1", *run.arguments][-2:])
    return _list_of(map(str, range(min(first, last), max(first, last) + 1)), may_be_empty=first > last)


def _mktemp(run: Invocation) -> Value | None:
    """The name is new, so only its folder matters."""
    folder = slashed(os.environ.get("TMPDIR") or "/tmp")
    return Value((beneath(folder, "tmp.XXXXXXXXXX"),)) if run.arguments in ([], ["-d"]) else None


def _process_ids(flags: str, valued: str, needed: str = "") -> Callable[[Invocation], Value | None]:
    def printer(run: Invocation) -> Value | None:
        options = Options.parse(run.arguments, valued)
        is_plain = _has_only(options, flags) and (not needed or (needed, "") in options.given)
        return _list_of([NUMBER], may_be_empty=True) if is_plain else None

    return printer


def _docker(run: Invocation) -> Value | None:
    options = Options.parse(run.arguments, "-f --filter")
    lists_ids = options.operands in (["ps"], ["images"]) and ("-q", "") in options.given
    return _list_of([HASH], may_be_empty=True) if lists_ids and _has_only(options, "-a -q -f --filter") else None


def _from_disk(lister: Callable[[Invocation], Value | None]) -> Callable[[Invocation], Value | None]:
    def printer(run: Invocation) -> Value | None:
        return as_it_will_be(lister(run), run)

    return printer


def as_it_will_be(names: Value | None, run: Invocation) -> Value | None:
    """The names on the disk, unless the script has plainly made others by then, or changed what is ignored."""
    written = [each.target for each in run.survey.accesses if each.kind == "write"]
    if names is None or len(names.texts) > MOST_NAMES:
        return None
    if not written:
        return names
    folders = [beneath(real(each), "") for each in (run.survey.root, run.cwd, *run.paths(run.arguments))]
    for path in written:
        is_new = not os.path.lexists(path) or os.path.isdir(path) or path.endswith(("ignore", "/exclude"))
        if is_new and beneath(path, "").startswith(tuple(folders)):
            return None
    return Value(tuple(dict.fromkeys((*names.texts, ""))), is_list=True)


def _ls(run: Invocation) -> Value | None:
    options = Options.parse(run.arguments)
    names = [name for name in options.operands or ["."] if os.path.lexists(run.path(name))]
    if not _has_only(options, "-1 -A -S -a -d -r -t"):
        return None
    if options.has("-d") or not any(map(os.path.isdir, run.paths(names))):
        return _list_of(names, may_be_empty=False)
    if len(options.operands) > 1:
        return None
    names = [entry.name for entry in run.survey.entries(run.path(names[0]))] + [".", ".."] * options.has("-a")
    return _list_of((name for name in names if name[0] != "." or options.has("-a -A")), may_be_empty=False)


def _searched_files(run: Invocation, starts: list[str], search: Search, patterns: list[str]) -> Value | None:
    if search.follows_links or "-" in starts:
        return None
    names = []
    for start in starts or ["."]:
        folder = real(run.path(start))
        if not os.path.isdir(folder):
            names.append(start)
            continue
        for path in run.survey.files(folder, search):
            # Few files may not be changed, so only those are looked into.
            if (
                not run.survey.restricts("write", path)
                or run.survey.restricts("read", path)
                or _may_hold(path, patterns)
            ):
                name = path[len(folder) :].lstrip("/")
                names.append(beneath(start, name) if starts else name)
    return _list_of(names, may_be_empty=True)


def _may_hold(path: str, patterns: list[str]) -> bool:
    words = [re.fullmatch(r"(?:\\b)?([\w -]+)(?:\\b)?", pattern, re.ASCII) for pattern in patterns]
    file = Path(path)
    if not words or None in words or file.is_symlink() or not file.is_file() or file.stat().st_size > _LARGEST_FILE:
        return True
    text = file.read_bytes().replace(b"\0", b"").decode(errors="replace").casefold()
    return any(word[1].lower() in text for word in words if word)


def _patterns_and_starts(options: Options) -> tuple[list[str], list[str]]:
    patterns = [value for flag, value in options.given if flag == "-e"]
    return (patterns, options.operands) if patterns else (options.operands[:1], options.operands[1:])


def _grep(run: Invocation) -> Value | None:
    options = Options.parse(run.arguments, GREP_VALUED)
    flags = "-E -F -I -P -Z -e -i -l -n -r -s -w --exclude --exclude-dir --include --null"
    if not _has_only(options, flags) or ("-l", "") not in options.given:
        return None
    patterns, starts = _patterns_and_starts(options)
    return _searched_files(run, starts, grep_search(options), patterns)


def _ripgrep(run: Invocation) -> Value | None:
    options = Options.parse(run.arguments, RG_VALUED)
    flags = {flag for flag, _ in options.given}
    known = "-0 -F -S -e -g -i -l -t -u -w --files --files-with-matches --glob --hidden --no-ignore --null --type"
    if not _has_only(options, known) or flags.isdisjoint(("-l", "--files", "--files-with-matches")):
        return None
    patterns, starts = ([], options.operands) if "--files" in flags else _patterns_and_starts(options)
    return _searched_files(run, starts, rg_search(options), patterns)


def _git(run: Invocation) -> Value | None:
    arguments = run.arguments[run.arguments[:1] == ["--no-pager"] :]
    line = "\0".join(arguments)
    if re.fullmatch(r"rev-parse(?:\0--short(?:=\d+)?|\0--verify)*\0HEAD", line):
        return Value((HASH, "HEAD", ""))
    if re.fullmatch(r"merge-base(?:\0\w[^\0]*){2}", line):
        return Value((HASH, ""))
    top = repository.top_of(run.cwd)
    if top is None or not repository.is_plain(top):
        return None
    match arguments:
        case ["rev-parse", "--show-toplevel"] if _is_as_seen(run, _KEEP_HEAD | {"branch", "checkout", "switch"}):
            return Value((top,))
        case ["branch", "--show-current"] | ["rev-parse", "--abbrev-ref", "HEAD"] if _is_as_seen(run, _KEEP_HEAD):
            return Value((branch,)) if (branch := repository.branch_of(top)) else None
        case ["ls-files" | "diff" as subcommand, *rest] if _is_as_seen(run, _KEEP_HEAD - {"pull"} | {"branch"}):
            return as_it_will_be(_git_names(subcommand, replace(run, arguments=rest), top), run)
    return None


def _is_as_seen(run: Invocation, harmless: set[str]) -> bool:
    """Whether the script has so far left the repository alone, but for these subcommands."""
    for access in run.survey.accesses:
        if access.kind == "write" and ".git" in access.target.lower().split("/"):
            return False
        words = access.words
        is_git = access.kind == "command" and program_of(words[0]) in ("git", "gh") and len(words) > 1
        if is_git and words[1] not in harmless and words[1:] != ("branch", "--show-current"):
            return False
    return True


def _git_names(subcommand: str, run: Invocation, top: str) -> Value | None:
    options, here = Options.parse(run.arguments), real(run.cwd)
    if subcommand == "ls-files":
        known = "-c -m -o -z --cached --exclude-standard --modified --others"
        specs, from_history = options.operands, False
        if options.has("-o --others") and not options.has("--exclude-standard"):
            return None
    else:
        known = "-z --cached --diff-filter --name-only --staged"
        specs = run.arguments[run.arguments.index("--") + 1 :] if "--" in run.arguments else []
        from_history = len(options.operands) > len(specs) or options.has("--cached --staged")
        if not options.has("--name-only") or here != top:  # From elsewhere, a setting decides where names start.
            return None
        # Of two folders, or two versions of one, the names start in them.
        if any(":" in word or word.startswith(("/", "..")) for word in options.operands):
            return None
    tracked = repository.tracked_in(top)
    if tracked is None or not _has_only(options, known) or any(re.search(r"^[:/]|\.\.|[\\\[]", each) for each in specs):
        return None
    paths = {*tracked, *run.survey.files(here, AS_GIT_DOES)}
    perhaps = set(_restricted_beside(paths, run)) - paths if from_history else set()
    folder, globs = beneath(here, ""), [tidy(each) for each in specs or ["."]]
    names = [path.removeprefix(folder) for path in paths if path.startswith(folder)]
    names += [Unknown(path.removeprefix(folder)) for path in perhaps]
    return _list_of((name for name in names if any(_selects(glob, name) for glob in globs)), may_be_empty=True)


def _selects(pathspec: str, name: str) -> bool:
    return pathspec == "." or fnmatchcase(name, pathspec) or fnmatchcase(name, f"{pathspec}/*")


def _restricted_beside(paths: set[str], run: Invocation) -> Iterator[str]:
    """A file that is ignored now may have been committed once."""
    for folder in {real(run.cwd), *map(os.path.dirname, paths)}:
        for entry in run.survey.entries(folder):
            if run.survey.restricts("read", path := beneath(folder, entry.name)):
                yield from run.survey.files(path, Search()) if os.path.isdir(path) else [path]


_PRINTERS: Mapping[str, Callable[[Invocation], Value | None]] = {
    "pwd": lambda run: None if run.arguments else Value((run.cwd,)),
    "echo": _echo,
    "basename": _part_of_path(os.path.basename),
    "dirname": _part_of_path(os.path.dirname),
    "realpath": _realpath,
    "date": _date,
    "seq": _seq,
    "mktemp": _mktemp,
    "pgrep": _process_ids("-f -n -o -u -x", "-u"),
    "lsof": _process_ids("-i -s -t", "-i -s", needed="-t"),
    "docker": _docker,
    "git": _git,
    "ls": _from_disk(_ls),
    "find": _from_disk(lambda run: found_by(run, printed=True)),
    "grep": _from_disk(_grep),
    "rg": _from_disk(_ripgrep),
}

"""What well-known programs plainly do to their operands, beyond naming them."""

# ruff: noqa: PTH112, PTH118, PTH119, PTH120

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise, takewhile

from handrail.policy.permissions.paths import ON_WINDOWS, slashed
from handrail.policy.permissions.search import Search
from handrail.policy.permissions.shell.invocation import STREAMS, Invocation, Options
from handrail.policy.permissions.shell.values import Unknown
from handrail.policy.permissions.survey import EVERY_FILE, EVERY_NAME, survey_patch

Program = Callable[[Invocation], None]

_CONTEXT = "-A -B -C -e -f -m --after-context --before-context --context --regexp --file --max-count"
GREP_VALUED = f"{_CONTEXT} -d -D --directories --devices --include --exclude --exclude-dir --label"
RG_VALUED = f"""{_CONTEXT} -d -E -g -j -M -r -t -T --color --colors --encoding --glob --iglob --ignore-file
    --max-columns --max-depth --max-filesize --replace --sort --sortr --threads --type --type-add --type-not
    --context-separator --engine --field-context-separator --field-match-separator --path-separator --pre --pre-glob"""
_CURL_VALUED = """-o -D -c --output --output-dir --dump-header --cookie-jar
    -A -b -d -e -F -H -m -T -u -w -X --connect-timeout --cookie --data --data-binary
    --data-raw --data-urlencode --form --header --json --max-time --request --retry --upload-file --user --write-out"""
_WGET_OUTPUTS = "-O -o -a --output-document --output-file"
_CP_VALUED = "-t -S --target-directory --suffix"
_SQLITE_VALUED = {"-cmd", "-init", "-separator", "-nullvalue"}
_YQ_COMMANDS = (["e"], ["eval"], ["ea"], ["eval-all"])
_BACKUP_SUFFIX = r"\A(-[Eanlprsuwz0]*i)(.+)"
_SED_WRITES = r"(?m)(?:^|[;{\d$/|#])[gipI ]*[wW] +(.+)"
_SED_READS = r"(?m)(?:^|[;{\d$/]) *[rR] *(.+)"
_REMOTE = re.compile(r"(?![A-Za-z]:)[^/]+:" if ON_WINDOWS else r"[^/]+:")
_NAME_LISTS = {
    **dict.fromkeys(("sort", "wc"), "--files0-from"),
    "tar": "-T --files-from",
    "rsync": "--files-from",
    "zip": "-@",
}
_FIND_RUNS = {"-exec", "-execdir", "-ok", "-okdir"}


def _writes(run: Invocation, valued: str = "") -> None:
    run.writes(Options.parse(run.arguments, valued).operands)


def _removes(run: Invocation, valued: str = "") -> None:
    run.removes(Options.parse(run.arguments, valued).operands)


def _rm(run: Invocation) -> None:
    _removes(run)
    if flags := Options.parse(run.arguments).synonyms("-r -R --recursive", "-f --force"):
        run.survey.spelling(["rm", *run.arguments], ["rm", *run.arguments, *flags])


def _changes_modes(run: Invocation) -> None:
    options = Options.parse(run.arguments)
    # The first operand is the mode or the owner, unless a flag gives that, as -x and --reference do.
    is_given = options.has("--reference -r -w -x -X -s -t -i -a -b")
    change = run.removes if options.has("-R --recursive") else run.writes
    change(options.operands, grant=False)
    change(options.operands[0 if is_given else 1 :])


def _edits(run: Invocation, valued: str, scripts: str) -> None:
    """With -i, a program changes its operands. The first is its script, unless a flag in `scripts` gives that."""
    # What is joined to -i is the suffix of a backup, and BSD's sed takes an empty one apart.
    words = [re.sub(_BACKUP_SUFFIX, r"\1", word) for word in run.arguments]
    words = [word for before, word in pairwise(["", *words]) if word or not before.endswith("i")]
    options = Options.parse(words, f"{valued} {scripts}")
    if options.has("-i --in-place --inplace"):
        operands = options.operands[1:] if options.operands[:1] in _YQ_COMMANDS else options.operands
        run.writes(options.operands, grant=False)
        run.writes(files := operands[0 if options.has(scripts) else 1 :])
        joined = (found[2] for word in run.arguments if (found := re.match(_BACKUP_SUFFIX, word)))
        for suffix in filter(None, (*joined, *options.values("--in-place"))):  # A * in it stands for the file.
            backups = (suffix.replace("*", file) if "*" in suffix else file + suffix for file in files)
            run.writes(backups, grant="*" in suffix or "/" in suffix)


def _sed(run: Invocation) -> None:
    scripts = "-e -f --expression --file"
    _edits(run, "-l", scripts)
    options = Options.parse(run.arguments, scripts)
    for script in options.values("-e --expression") or options.operands[:1]:
        run.writes(re.findall(_SED_WRITES, script))
        for name in re.findall(_SED_READS, script):
            run.mention(name)


def _compresses(run: Invocation) -> None:
    options = Options.parse(run.arguments, "-S -T --suffix --threads")
    if not options.has("-c -l -t --stdout --list --test"):
        run.removes(options.operands)


def _patch(run: Invocation) -> None:
    options = Options.parse(run.arguments, "-d -i -o -p -r -F --directory --input --output --strip")
    run.writes(options.operands, grant=False)
    if not options.has("--dry-run"):
        inner = replace(run, cwd=run.path(*options.values("-d --directory")))
        files = options.values("-o --output") or options.operands[:1]
        inner.writes(files)
        inner.fills([] if files else ["."])


def _unzip(run: Invocation) -> None:
    options = Options.parse(run.arguments, "-d -P")
    if not options.has("-c -l -p -t -v -z -Z"):
        run.fills(options.values("-d") or ["."])


def _split(run: Invocation) -> None:
    options = Options.parse(run.arguments, "-a -b -C -l -n -t --bytes --lines --number")
    run.writes([f"{''.join(options.operands[1:2]) or 'x'}aa"])


def _sqlite(run: Invocation) -> None:
    names = [
        word for before, word in pairwise(["", *run.arguments]) if word[:1] != "-" and before not in _SQLITE_VALUED
    ]
    run.writes(names[:1], grant={"-readonly", "--readonly", ":memory:"}.isdisjoint(run.arguments))


def _outputs(run: Invocation, flags: str) -> None:
    run.writes(Options.parse(run.arguments, flags).values(flags))


def _writes_the_second(run: Invocation, valued: str) -> None:
    run.writes(Options.parse(run.arguments, valued).operands[1:])


def _mktemp(run: Invocation) -> None:
    """With no template and no folder, it writes where the system keeps such files."""
    options = Options.parse(run.arguments, "-p --suffix")
    folders = [*filter(None, options.values("-p --tmpdir"))]
    run.writes(os.path.join(*folders[-1:], name) for name in options.operands or ["tmp.XXXXXXXXXX"] * bool(folders))


def _dd(run: Invocation) -> None:
    run.writes(word.removeprefix("of=") for word in run.arguments if word.startswith("of="))


def copies(run: Invocation, *, moves: bool = False, valued: str = _CP_VALUED, remote: bool = False) -> None:
    """With `remote`, an operand such as `host:path` is on another machine."""
    options = Options.parse(run.arguments, valued)
    folders = options.values("-t --target-directory") if "-t" in valued.split() else []
    sources = options.operands if folders or len(options.operands) == 1 else options.operands[:-1]
    run.reads(sources, EVERY_FILE if options.has("-L --dereference --copy-links") else EVERY_NAME)
    # A link is a second name for its source, through which the source can be changed.
    links, is_symbolic = options.has("-l --link") and not remote, options.has("-s --symbolic --symbolic-link")
    if moves or links or is_symbolic or options.has("--remove-source-files"):
        run.removes(sources, grant=not is_symbolic)
    destinations = folders or options.operands[len(sources) :] or ["."]
    for destination in run.paths(name for name in destinations if not (remote and _REMOTE.match(name))):
        if any(flag.startswith("--del") for flag, _ in options.given):
            run.removes([destination])
        is_folder = os.path.isdir(destination) or destination.endswith("/") or len(sources) > 1 or bool(folders)
        is_folder = is_folder and not options.has("-T --no-target-directory")
        if is_symbolic and not remote:  # Such a link is read from where it stands.
            start = destination if is_folder else os.path.dirname(destination)
            (run if options.has("-r --relative") else replace(run, cwd=start)).removes(sources)
        for name in map(slashed, sources):
            source = run.path(name)
            inner = name.lstrip("/") if options.has("--parents --relative") else os.path.basename(name.rstrip("/"))
            # The folder may yet be made, earlier in the same script.
            run.survey.copy(source, os.path.join(destination, inner), grant=is_folder)
            if name.endswith("/") or not is_folder or not os.path.isdir(destination):
                run.survey.copy(source, destination, grant=remote or not is_folder)


def _install(run: Invocation) -> None:
    valued = f"{_CP_VALUED} -g -m -o --group --mode --owner"
    arguments = [word for word in run.arguments if word not in ("-s", "--strip")]
    (_writes if Options.parse(arguments, valued).has("-d") else copies)(
        replace(run, arguments=arguments), valued=valued
    )


def _diff(run: Invocation) -> None:
    run.reads(Options.parse(run.arguments).operands, EVERY_FILE)


def _zip(run: Invocation) -> None:
    options = Options.parse(run.arguments)
    run.writes(options.operands[:1])
    run.reads(options.operands[1:], EVERY_FILE)
    if options.has("-m --move"):
        run.removes(options.operands[1:])


def _tar(run: Invocation) -> None:
    # Its first argument is flags, with or without a dash.
    arguments = [word if word.startswith("-") else f"-{word}" for word in run.arguments[:1]] + run.arguments[1:]
    options = Options.parse(arguments, "-f -C --file --directory --exclude")
    folders = options.values("-C --directory")
    # -C applies to the names after it. Only where it precedes them all is the working folder out of reach.
    if not folders or (options.operands and arguments[-len(options.operands) :] != options.operands):
        folders.append(".")
    members = [os.path.join(folder, name) for folder in folders for name in options.operands]
    if options.has("-c -r -u --create --append --update"):
        run.writes(options.values("-f --file"))
        run.reads(members, EVERY_FILE)
    if options.has("-x --extract --remove-files"):
        run.writes(members, grant=options.has("--remove-files"))
    if options.has("-x --extract --get") and not options.has("-O --to-stdout"):
        run.fills(["/"] if options.has("-P --absolute-names") else options.values("-C --directory") or ["."])


def searched(options: Options) -> list[str]:
    """The operands of a program like grep that are not its pattern."""
    has_pattern = any(flag in ("-e", "-f", "--regexp", "--file") for flag, _ in options.given)
    return options.operands[0 if has_pattern else 1 :] or ["."]


def _searches_everything(run: Invocation) -> None:
    run.reads(searched(Options.parse(run.arguments, _CONTEXT)), EVERY_FILE)


def _grep(run: Invocation) -> None:
    options = Options.parse(run.arguments, GREP_VALUED)
    if options.has("-r -R -d --recursive --dereference-recursive --directories"):
        run.reads(searched(options), grep_search(options))


def grep_search(options: Options) -> Search:
    marks = {"--include": "", "--exclude": "!"}
    globs = [marks[flag] + glob for flag, glob in options.given if flag in marks and _is_plain_name(glob)]
    if len(options.values("--include")) > sum(not glob.startswith("!") for glob in globs):
        globs = []
    elif globs and globs[0].startswith("!"):
        globs.insert(0, "*")
    # Only --exclude-dir leaves a folder out.
    folders = [f"!{glob}/" for flag, glob in options.given if flag == "--exclude-dir" and _is_plain_name(glob)]
    return Search(follows_links=options.has("-R --dereference-recursive"), globs=(*globs, "*/", *folders))


def _is_plain_name(glob: str) -> bool:
    return bool(glob) and not any(mark in glob for mark in "/{!")


def _ripgrep(run: Invocation) -> None:
    options = Options.parse(run.arguments, RG_VALUED)
    flags = [flag for flag, _ in options.given]
    if "--pre" in flags or "--hostname-bin" in flags:
        run.survey.unknown("rg --pre", "runs another program")
    searches_stdin = run.stdin is not None and len(options.operands) == 1 and not options.has("-e -f --regexp --file")
    if "--files" not in flags and not searches_stdin:
        run.reads(searched(options), rg_search(options))


def rg_search(options: Options) -> Search:
    flags = [flag for flag, _ in options.given]
    unrestricted = flags.count("-u") + flags.count("--unrestricted")
    types = [value for flag, value in options.given if flag in ("-t", "--type")]
    return Search(
        skips_hidden=unrestricted < 2 and not options.has("-. --hidden --ignore-file"),
        skips_ignored=not unrestricted and not any(flag.startswith("--no-ignore") for flag in flags),
        follows_links=options.has("-L --follow"),
        globs=(*options.values("--glob -g"), *options.values("--iglob")),
        types=("all",) if "--type-add" in flags else tuple(types),
    )


def _find(run: Invocation) -> None:
    words = [word for word in run.arguments if word not in ("-H", "-L", "-P")]
    first_test = next((i for i, word in enumerate(words) if word.startswith(("-", "(", "!"))), len(words))
    run.writes(file for flag, file in pairwise(words) if flag.startswith(("-fprint", "-fls")))
    tests = list(takewhile(lambda word: word not in ("-delete", *_FIND_RUNS), words[first_test:]))
    all_must_hold = {"-o", "-or", "!", "-not", ","}.isdisjoint(words)
    names = [name for flag, name in pairwise(tests) if flag == "-name" and _is_plain_name(name)]
    search = Search(follows_links="-L" in run.arguments, globs=tuple(names[:1]) if all_must_hold else ())
    for path in run.paths(words[:first_test] or ["."]):
        run.survey.lists(path, search)
        if "-delete" in words:
            run.survey.write(path, search, grant=True)


def reads_a_list_of_files(program: str, arguments: list[str]) -> bool:
    """Whether it opens the files that its input, or some file, names."""
    if program == "tar" and arguments:
        arguments = [f"-{arguments[0].lstrip('-')}" if arguments[0][:2] != "--" else arguments[0], *arguments[1:]]
    flags = _NAME_LISTS.get(program)
    return flags is not None and Options.parse(arguments, "-f -C" * (program == "tar")).has(flags)


def _lists(run: Invocation) -> None:
    for path in run.paths(Options.parse(run.arguments).operands or ["."]):
        run.survey.lists(path)


def commands_of_find(arguments: list[str]) -> list[list[str]]:
    """The commands that `find` is told to run."""
    commands: list[list[str]] = []
    rest = iter(arguments)
    for word in rest:
        if word in _FIND_RUNS:
            commands.append(list(takewhile(lambda word: word not in (";", "+"), rest)))
    return commands


def _fetches(run: Invocation, options: Options) -> None:
    for url in options.operands + [value for flag, value in options.given if flag == "--url" and value]:
        run.survey.url(url if ":/" in url else f"http://{url}", grant=not isinstance(url, Unknown))


def _curl(run: Invocation) -> None:
    options = Options.parse(run.arguments, _CURL_VALUED)
    _fetches(run, options)
    folder = "".join(value for flag, value in options.given if flag == "--output-dir")
    run.writes(options.values("-D -c --dump-header --cookie-jar"))
    run.writes(os.path.join(folder, name) for name in options.values("-o --output") if name not in ("-", *STREAMS))
    if options.has("-O --remote-name-all"):
        _downloads(run, options, folder)


def _wget(run: Invocation) -> None:
    options = Options.parse(run.arguments, f"{_WGET_OUTPUTS} -P -t -T --directory-prefix --header")
    _fetches(run, options)
    run.writes(options.values(_WGET_OUTPUTS))
    if not options.has("-O --output-document --spider"):
        _downloads(run, options, "".join(options.values("-P --directory-prefix")[-1:]))


def _downloads(run: Invocation, options: Options, folder: str) -> None:
    """Each file is named after its URL, or as the server says."""
    run.writes((os.path.join(folder, os.path.basename(url.partition("?")[0])) for url in options.operands), grant=False)
    run.fills([folder])


def _apply_patch(run: Invocation) -> None:
    if patch := run.arguments[0] if run.arguments else run.stdin:
        survey_patch(run.survey, patch, run.cwd)
    else:
        run.survey.unknown("apply_patch", "is given a patch that cannot be seen")


PROGRAMS: Mapping[str, Program] = {
    **dict.fromkeys(("tee", "sponge", "ed", "ex", "vi", "vim", "nano"), partial(_writes, valued="-c")),
    **dict.fromkeys(("mkdir", "mkfifo"), partial(_writes, valued="-m --mode")),
    "touch": partial(_writes, valued="-d -r -t --date --reference"),
    **dict.fromkeys(("truncate", "fallocate"), partial(_writes, valued="-l -r -s --length --reference --size")),
    "rm": _rm,
    **dict.fromkeys(("rmdir", "unlink", "trash"), _removes),
    "shred": partial(_removes, valued="-n -s --iterations --size"),
    **dict.fromkeys(("gzip", "gunzip", "bzip2", "bunzip2", "xz", "unxz", "zstd", "unzstd"), _compresses),
    **dict.fromkeys(("chmod", "chown", "chgrp", "chattr", "setfacl"), _changes_modes),
    "cp": copies,
    "install": _install,
    "rsync": partial(copies, valued="-e -f --exclude --include --filter --rsh", remote=True),
    "scp": partial(copies, valued="-F -i -J -l -o -P", remote=True),
    **dict.fromkeys(("mv", "ln", "link"), partial(copies, moves=True)),
    **dict.fromkeys(("sed", "gsed"), _sed),
    **dict.fromkeys(("perl", "ruby"), partial(_edits, valued="-I -M -m -r", scripts="-e -E")),
    **dict.fromkeys(("awk", "gawk"), partial(_edits, valued="-F -i -v", scripts="-e -f")),
    "yq": partial(_edits, valued="-I -o -p", scripts="--from-file"),
    "patch": _patch,
    "unzip": _unzip,
    "split": _split,
    **dict.fromkeys(("ls", "fd"), _lists),
    **dict.fromkeys(("sort", "shuf", "tree", "iconv"), partial(_outputs, flags="-o --output")),
    **dict.fromkeys(("grep", "egrep", "fgrep"), _grep),
    **dict.fromkeys(("ag", "ack", "rgrep"), _searches_everything),
    "diff": _diff,
    "sqlite3": _sqlite,
    "uniq": partial(_writes_the_second, valued="-f -s -w"),
    "xxd": partial(_writes_the_second, valued="-c -g -l -n -o -s"),
    "mktemp": _mktemp,
    "dd": _dd,
    "zip": _zip,
    "tar": _tar,
    "rg": _ripgrep,
    "find": _find,
    "curl": _curl,
    "wget": _wget,
    "apply_patch": _apply_patch,
}

REACH_HOSTS = {
    *("ssh", "scp", "sftp", "rsync", "mosh", "ftp", "telnet", "nc", "ncat", "netcat", "ping", "http", "https"),
    *("ssh-copy-id", "autossh", "sshfs", "lftp", "openssl", "grpcurl", "xh"),
    *("psql", "pgcli", "pg_dump", "pg_dumpall", "pg_restore", "pg_basebackup", "pgbench", "createdb", "dropdb"),
    *("mysql", "mysqldump", "mysqladmin", "mariadb", "mariadb-dump", "sqlcmd", "clickhouse-client", "cqlsh"),
    *("mongo", "mongosh", "mongodump", "mongorestore", "mongoexport", "mongoimport", "redis-cli", "valkey-cli"),
}
"""These take a host with no scheme before it."""

"""The keys of a promptfoo config, and the files that it names: prompts, and tests in all their formats."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from glob import glob
from os.path import relpath
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt

from handrail.core.errors import InputError, Key, NotCarriedOver, Problem, Unsupported, explain
from handrail.core.files.document import Document, read_json, read_json_lines, read_yaml
from handrail.core.files.table import read_delimited
from handrail.core.files.text import read_text
from handrail.core.imports import import_function
from handrail.core.settings import Text
from handrail.evals.importers.promptfoo.assertion_types import TYPES
from handrail.evals.importers.specs import Spec, existing
from handrail.judges.imported.javascript import as_json, as_output

FILE = "file://"
_JAVASCRIPT = re.compile(r".*\.[cm]?[jt]s(:[\w.]+)?|package:.*")
_PYTHON = re.compile(r"(.*\.py)(?::(\w+))?")
_DATA = {".json": read_json, ".yaml": read_yaml, ".yml": read_yaml}

Value = Annotated[str, BeforeValidator(as_output)]


class EvaluateOptions(Spec):
    HARMLESS = "cache showProgressBar interactiveProviders table share verbose write progressBar tableCellMaxLength"
    max_concurrency: PositiveInt | None = Field(None, alias="maxConcurrency")
    repeat: PositiveInt | None = None
    delay: NonNegativeFloat = 0
    timeout: NonNegativeFloat = Field(0, alias="timeoutMs")
    grader: Any = None


class Options(Spec):
    HARMLESS = "runSerially disableConversationVar"
    prefix: str = ""
    suffix: str = ""
    transform: str = ""
    postprocess: str = ""
    provider: Any = None
    rubric_prompt: Any = Field(None, alias="rubricPrompt")
    repeat: PositiveInt | None = None
    disable_expansion: bool = Field(False, alias="disableVarExpansion")
    disable_defaults: bool = Field(False, alias="disableDefaultAsserts")


class Test(Spec):
    HARMLESS = "name id"
    description: Value = ""
    vars: Any = None
    assertions: list[Any] = Field([], alias="assert")
    options: Options = Options()
    metadata: dict[str, Any] = Field(default_factory=dict)
    threshold: float | None = None
    provider: Any = None
    providers: list[str] | None = None
    prompts: list[str] | None = None
    output: Any = Field(None, alias="providerOutput")


class Assertion(Spec):
    HARMLESS = "description"
    type: Text
    value: Any = None
    threshold: float | None = None
    weight: NonNegativeFloat = 1
    metric: str = ""
    config: dict[str, Any] = Field(default_factory=dict)
    provider: Any = None
    transform: str = ""
    context_transform: str = Field("", alias="contextTransform")
    rubric_prompt: Any = Field(None, alias="rubricPrompt")
    normalize: Any = Field(None, alias="normalizeUnicode")
    assertions: list[Any] = Field([], alias="assert")


class Folder:
    """The config's folder, from which its paths lead. The suite's paths lead from `home`."""

    def __init__(self, root: Document, home: Path) -> None:
        self.root, self.path, self._home = root, root.file.parent, home

    def from_home(self, name: str | Path) -> str:
        path = (self.path / name).resolve()
        with suppress(ValueError):  # On Windows, it may be on another drive.
            path = Path(relpath(path, self._home.resolve()))
        return path.as_posix()

    def function(self, reference: str, usual: str) -> str | None:
        """FILE.py:NAME, if it names Python code. Raises `Unsupported` if it names JavaScript."""
        if _JAVASCRIPT.fullmatch(name := reference.removeprefix(FILE)):
            raise Unsupported(f'names "{name}", which needs JavaScript')
        if found := _PYTHON.fullmatch(name):
            return f"{self.from_home(existing(found[1], self.path).resolve())}:{found[2] or usual}"
        return None

    def files(self, reference: str) -> list[Path]:
        if "://" in (name := reference.removeprefix(FILE)):
            raise Unsupported("is on another machine, and Handrail fetches nothing. Save it beside the config")
        self.function(name, "")
        found = [] if (self.path / name).is_file() else sorted(glob(name, root_dir=self.path, recursive=True))  # noqa: PTH207
        return [self.path / each for each in found if (self.path / each).is_file()] or [existing(name, self.path)]

    def content(self, reference: str) -> Any:
        """The data of a JSON or YAML file, or else its text."""
        if self.function(reference, ""):
            raise Unsupported("is computed by Python code, which Handrail does not support here")
        file = existing(reference.removeprefix(FILE), self.path)
        return _DATA[file.suffix](file).data if file.suffix in _DATA else read_text(file).strip()

    def with_files(self, data: Any) -> Any:
        """The data with the content of each `file://` in its place."""
        if isinstance(data, dict):
            return {key: self.with_files(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.with_files(item) for item in data]
        return self.content(data) if is_file(data) and Path(data).suffix in (*_DATA, ".txt", ".md") else data

    def entries(self, document: Document, key: str) -> Iterator[Document]:
        """Each item of a list, where one may stand alone, be a `$ref`, or be a YAML or JSON file with more."""
        if document.data.get(key) is not None:
            yield from self._entries(document.part(key), key, ())

    def _entries(self, document: Document, subject: str, above: tuple[Path, ...]) -> Iterator[Document]:
        data = (document := self.followed(document)).data
        if isinstance(data, list):
            for index in range(len(data)):
                yield from self._entries(document.part(index), subject, above)
        elif isinstance(data, str) and (is_file(data) or subject == "tests") and Path(data).suffix in _DATA:
            with document.locating(subject):
                files = self.files(data) if "://" not in data.removeprefix(FILE) else None
                if {file.resolve() for file in files or ()} & set(above):
                    raise Problem("names a file that names itself")
            if files is None:
                yield document
            for file in files or ():
                if not (found := _DATA[file.suffix](file)).data:
                    raise document.error(Problem(f'names "{file.name}", which is empty'), subject)
                yield from self._entries(found, subject, (*above, file.resolve()))
        else:
            yield document

    def followed(self, document: Document) -> Document:
        """What a `$ref` leads to. The keys that stand beside it take the place of those there."""
        if not (isinstance(document.data, dict) and isinstance(reference := document.data.get("$ref"), str)):
            return document
        name, _, pointer = reference.partition("#")
        with document.locating("$ref"):
            found = read_yaml(existing(name.removeprefix(FILE), self.path)) if name else self.root
            try:
                for step in filter(None, pointer.split("/")):
                    found = found.part(int(step) if isinstance(found.data, list) else step)
            except (LookupError, TypeError, ValueError):
                raise Problem(f'is "{reference}", which leads nowhere') from None
            found, own = self.followed(found), {key: value for key, value in document.data.items() if key != "$ref"}
            if own and not isinstance(found.data, dict):
                raise Problem(f'leads to no mapping, so "{min(own)}" cannot stand beside it')
        return document.holding(found.data | own) if own else found

    def with_refs(self, document: Document) -> Any:
        """Its data, with each `$ref` followed. A JSON Schema keeps those to its own parts and to the web."""
        match document.data:
            case {"$defs": _} | {"definitions": _} | {"openapi": _}:
                return document.data
            case {"$ref": str(reference)} if re.match("#$|#/properties/|https?:", reference):
                return document.data
        if isinstance(data := (document := self.followed(document)).data, dict):
            return {key: self.with_refs(document.part(key)) for key in data}
        return [self.with_refs(document.part(at)) for at in range(len(data))] if isinstance(data, list) else data

    @contextmanager
    def naming(self, gaps: list[str]) -> Iterator[None]:
        """Notes what cannot be carried over, in words that do not depend on where the command was given."""
        try:
            yield
        except NotCarriedOver as error:
            gaps.append(str(error).removeprefix(str(self.path / "_")[:-1]))


def is_file(value: object) -> bool:
    return isinstance(value, str) and value.startswith(FILE)


class _PromptKeys(Spec):
    id: str = ""
    raw: str = ""
    label: str = ""
    display: str = ""
    config: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Prompt:
    document: Document
    names: Sequence[str]
    """What tests and providers may call it."""
    title: str
    template: str = ""
    function: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    gap: str = ""


_PROMPT_FILE = re.compile(
    r"[^\s{]+\.(txt|md|j2|jsonl?|ya?ml|csv|py|[cm]?[jt]s)(:[\w.]+)?|(file|\w+key|langfuse|helicone)://.*"
)


def prompts_in(folder: Folder) -> Iterator[Prompt]:
    root = folder.root
    given = root.data.get("prompts")
    if not given:
        yield Prompt(root, [], "", "{{prompt}}")
    elif isinstance(given, dict):
        for raw, label in given.items():
            yield from _prompts(folder, root.part("prompts", raw).holding({"raw": raw, "label": label}))
    else:
        paths = [(at,) for at in range(len(given))] if isinstance(given, list) else [()]
        for each in (root.part("prompts", *path) for path in paths):
            yield from _prompts(folder, each.holding({"raw": each.data}) if isinstance(each.data, str) else each)


def _prompts(folder: Folder, document: Document) -> Iterator[Prompt]:
    gaps: list[str] = []
    with folder.naming(gaps), document.locating("a prompt"):
        keys = document.validate(_PromptKeys, "a prompt")
        raw, label = keys.raw or keys.id, keys.label or keys.display
        names = [name for name in (label, keys.id, raw) if name]
        if raw.startswith("exec:"):
            raise Unsupported("is made by a program, which Handrail does not support")
        if not _PROMPT_FILE.fullmatch(raw):
            if not raw.strip():
                raise Problem("is empty")
            yield Prompt(document, names, label or (keys.id if keys.raw else ""), raw, config=keys.config)
        elif function := folder.function(raw, ""):
            if function.endswith(":"):
                raise Unsupported("is made by a whole script. Name a function, as in prompt.py:create")
            yield Prompt(document, names, label or function.rpartition(":")[2], function=function, config=keys.config)
        else:
            for file in folder.files(raw):
                if not (texts := [text for text in _templates(folder, file) if text.strip()]):
                    raise Problem(f'names "{file.name}", which is empty')
                yield from (
                    Prompt(document, [*names, file.name], label or file.stem, it, config=keys.config) for it in texts
                )
    yield from (Prompt(document, [], "", gap=gap) for gap in gaps)


def _templates(folder: Folder, file: Path) -> list[str]:
    text = read_text(file)
    if file.suffix == ".txt":
        return [each.strip() for each in re.split(r"(?m)^[ \t]*---[ \t]*$", text)]
    if file.suffix == ".jsonl":
        return text.split("\n")
    if file.suffix == ".csv":
        rows = csv.DictReader(text.splitlines(keepends=True), skipinitialspace=True)
        return [row["prompt"] or "" for row in rows] if "prompt" in (rows.fieldnames or ()) else text.splitlines()
    if file.suffix in _DATA:
        try:
            data = _DATA[file.suffix](file).data
        except InputError:  # It may be JSON or YAML only once it is rendered.
            return [text]
        return [as_json(folder.with_files(data))]
    return [text]


def tests_in(folder: Folder, entry: Document) -> Iterator[Document]:
    """The entry, or the tests in the table, JSON lines or Python code that it names."""
    given = entry.data if isinstance(entry.data, dict) else {"path": entry.data}
    if not isinstance(reference := given.get("path"), str):
        yield entry
        return
    with entry.locating("tests"):
        if unread := given.keys() - {"path", "config"}:
            raise Problem(f'has "{min(unread)}" beside a "path". Put it in each test, or under defaultTest')
        if code := _PYTHON.fullmatch(reference.removeprefix(FILE)):
            function, _ = import_function(f"{code[1]}:{code[2] or 'generate_tests'}", folder.path.resolve())
            try:
                made = list(function(*([folder.with_files(given["config"])] if "config" in given else [])))
            except Exception as error:
                raise Problem(f"raised {explain(error)}") from None
            yield from (Document(folder.path / code[1], each, lambda _: entry.location_of(())) for each in made)
            return
        name, _, sheet = reference.partition("#")
        for file in folder.files(name):
            if file.suffix == ".jsonl":
                yield from read_json_lines(file)
            elif file.suffix.lower() == ".xlsx":
                from handrail.core.files.workbook import read_workbook

                yield from map(_test_in, read_workbook(file, sheet or None, _Headings()))
            elif file.suffix.lower() == ".csv":
                yield from map(_test_in, read_delimited(file, _Headings()))
            else:
                raise Problem(f'names "{file.name}", but tests are in CSV, xlsx, JSON, JSONL, YAML or Python files')


_COLUMN = re.compile(
    r"__(?:(expected)\w*|(prefix|suffix|description|providerOutput|metric|threshold)|(metadata):(.+?)(?:\[\])?"
    r"|(config):__expected(\d*):threshold)"
)


class _Headings:
    def likeness(self, cells: Sequence[str]) -> tuple[bool, int]:
        known = sum(bool(_COLUMN.fullmatch(cell.strip())) for cell in cells)
        return known > 0, known

    def is_misspelt_header(self, cells: Sequence[str]) -> bool:
        return False

    def vet(self, cells: Sequence[str]) -> None:
        for index, cell in enumerate(cells):
            if cell and cell in cells[:index]:
                raise Problem(f'repeats the name "{cell}"', key=index)
            if re.match(r"__|_expected", cell, re.IGNORECASE) and not _COLUMN.fullmatch(cell):
                raise Problem(f'is "{cell}", which is none of promptfoo\'s columns, such as __expected', key=index)


def _test_in(row: Document) -> Document:
    test: dict[str, Any] = {"vars": {}, "assert": [], "options": {}, "metadata": {}}
    expected, thresholds, metric = [], {}, ""
    for heading, cell in ((heading, str(cell)) for heading, cell in row.data.items()):
        if not (column := _COLUMN.fullmatch(heading)):
            test["vars"][heading] = cell
        elif column[1]:
            expected.append(cell)
        elif not cell:
            continue
        elif column[3]:
            test["metadata"][column[4]] = cell
        elif column[5]:
            thresholds[int(column[6] or 1)] = cell
        elif column[2] == "metric":
            metric = cell
        else:
            (test["options"] if column[2] in ("prefix", "suffix") else test)[column[2]] = cell
    for number, cell in enumerate(expected, 1):
        own = {"threshold": thresholds.pop(number)} if number in thresholds else {}
        test["assert"] += [_assertion_in(cell) | {"metric": metric} | own] if cell else []
    if thresholds:
        what = f"has a threshold for __expected{min(thresholds)}, but its columns count from 1 to {len(expected)}"
        raise row.error(Problem(what), "a test")
    return row.holding(test)


_SHORT = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}
_CELL = re.compile(
    rf"(not-)?({'|'.join(sorted([*TYPES, *_SHORT], key=len, reverse=True))})(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?",
    re.DOTALL,
)
_THRESHOLDS = re.compile(r"answer-relevance|context-.*|cost|latency|levenshtein|perplexity.*|rouge-.")


def _assertion_in(cell: str) -> dict[str, Any]:
    if is_file(cell) and (_PYTHON.fullmatch(cell) or _JAVASCRIPT.fullmatch(cell)):
        return {"type": "python" if _PYTHON.fullmatch(cell) else "javascript", "value": cell}
    if not (found := _CELL.fullmatch(cell)):
        return {"type": "equals", "value": cell}
    kind = _SHORT.get(found[2], found[2])
    usual = 0.8 if kind == "similar" else 0.75 if _THRESHOLDS.fullmatch(kind) else None
    return {"type": (found[1] or "") + kind, "value": found[4] and found[4].strip(), "threshold": found[3] or usual}


def at(document: Document, *path: Key) -> Document:
    """The part at a path, which may hold nothing."""
    with suppress(LookupError, TypeError):
        return document.part(*path)
    return document.holding(None)

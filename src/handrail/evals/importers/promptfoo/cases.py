"""A config's tests, each with its defaults, its scenario, one value for each var, and its checks."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from handrail.core.errors import InputError, Problem, Unsupported, under
from handrail.core.files.document import Document
from handrail.core.files.text import read_text
from handrail.core.settings import Many, listed
from handrail.evals.importers.promptfoo.assertions import Models, Scope
from handrail.evals.importers.promptfoo.config import Options, Test, at, is_file, tests_in
from handrail.evals.importers.promptfoo.providers import Keys, Providers
from handrail.evals.importers.specs import Spec, given
from handrail.judges.imported.credentials import vars_for_keys
from handrail.judges.imported.javascript import as_json, as_output
from handrail.judges.imported.nunjucks import as_data, names_in, render

_NOT_TEXT = re.compile(r"\.(pdf|png|jpe?g|gif|webp|bmp|tiff?|svg|mp[34]|m4a|wav|ogg|flac|mov|webm|avi)$", re.IGNORECASE)
_YAML = (".yaml", ".yml")
DEFAULTS = "defaultTest"


class _Scenario(Spec):
    HARMLESS = "description"
    config: Many[Any]
    tests: Any = None


@dataclass
class ExpandedTest:
    """A test with one value for each var."""

    document: Document
    name: str
    keys: Test = field(default_factory=Test)
    vars: Keys = field(default_factory=dict)
    checks: list[Keys] = field(default_factory=list)
    shared: list[Keys] = field(default_factory=list)
    """The checks that it has from `defaultTest`."""
    own_target: Keys = field(default_factory=dict)
    """What it changes about the target."""
    gap: str = ""


class Tests:
    def __init__(self, providers: Providers, models: Models, gaps: list[str], targets: Sequence[Keys]) -> None:
        self.providers, self.models, self.gaps = providers, models, gaps
        self.has_models = any("model" in target for target in targets)
        self._for_keys = {name for target in targets if "url" in target for name in vars_for_keys(target)} - {"prompt"}
        self.folder, self.root = providers.folder, providers.folder.root
        self.default, *others = [*self.folder.entries(self.root, DEFAULTS)] or [self.root.holding({})]
        if others:
            raise others[0].error(Problem("should be one test, and not a list"), DEFAULTS)

    def __iter__(self) -> Iterator[ExpandedTest]:
        for number, layers in enumerate(self._layers(), 1):
            yield from self._expanded(number, layers)
        yield from (ExpandedTest(self.root, "not carried over", gap=gap) for gap in self.gaps)

    def _tests_under(self, document: Document, key: str) -> list[Document]:
        found: list[Document] = []
        for entry in self.folder.entries(document, key):
            with self.folder.naming(self.gaps):
                if not (tests := list(tests_in(self.folder, entry))):
                    raise entry.error(Problem("names a file with no tests"), key)
                found += tests
        return found

    def _layers(self) -> list[list[Document]]:
        """For each test, what it is made of. A later layer overrides the earlier."""
        layers = [[each] for each in self._tests_under(self.root, "tests")]
        for scenario in self.folder.entries(self.root, "scenarios"):
            scenario.validate(_Scenario, "a scenario")
            tests = self._tests_under(scenario, "tests") or [scenario.holding({})]
            layers += map(list, product(self._tests_under(scenario, "config"), tests))
        if not layers and self.gaps:
            raise InputError(f"{self.gaps[0]} The config has no other tests.")
        return [[self.default, *own] for own in layers or [[self.root.holding({})]]]

    def _expanded(self, number: int, layers: list[Document]) -> Iterator[ExpandedTest]:
        document, gaps = layers[-1], list[str]()
        name = " ".join(as_output(at(document, "description").data or f"test-{number}").split())
        with self.folder.naming(gaps), document.locating("a test"):
            keys, variables, of_rows = self._merged(layers)
            default, *own = ([*self.folder.entries(layer, "assert")] for layer in layers)
            default = [] if keys.options.disable_defaults else default
            entries = [each for layer in own for each in layer]
            choices = [self._choices(value, keys.options) for value in variables.values()]
            for values in product(*choices):
                test = ExpandedTest(document, name, keys, own_target=self._own_target(keys, layers))
                with under("vars"):
                    self._read_vars(test, dict(zip(variables, values, strict=True)), of_rows)
                computed = [*test.own_target.get("vars", ()), *test.own_target.get("var_functions", ())]
                scope = Scope(self.providers, self.models, keys.options, test.vars, computed, self.has_models)
                if keys.threshold is None:
                    test.shared, test.checks = scope.checks(default, None), scope.checks(entries, None)
                else:
                    test.checks = scope.checks([*default, *entries], keys.threshold)
                yield test
        yield from (ExpandedTest(document, name, gap=gap) for gap in gaps)

    def _merged(self, layers: list[Document]) -> tuple[Test, Keys, set[str]]:
        """Its keys, its vars, and the names of those that rows of data gave."""
        merged, options, metadata, variables, of_rows = Keys(), Keys(), Keys(), Keys(), set[str]()
        for layer in layers:
            keys = layer.validate(Test, DEFAULTS if layer is self.default else "a test")
            merged |= {name: getattr(keys, name) for name in keys.model_fields_set}
            options |= keys.options.model_dump(exclude_unset=True)
            metadata |= keys.metadata
            is_row = layer.file not in (self.root.file, self.default.file) and layer.file.suffix not in _YAML
            if is_row and "env" in names_in(keys.options.prefix + keys.options.suffix):
                raise Unsupported("has a prefix or a suffix that reads the environment, which no row of data may")
            with layer.locating("a test", "vars"):
                for each in listed(keys.vars if is_row else self.folder.with_refs(at(layer, "vars"))):
                    if not isinstance(each := self.folder.content(each) if isinstance(each, str) else each, dict):
                        raise Problem("should be a mapping of names to values")
                    variables |= each
                    of_rows.update(each if is_row else ())
        merged |= {"options": Options.model_construct(**options), "metadata": metadata}
        return Test.model_construct(**merged), variables, of_rows

    def _choices(self, value: Any, options: Options) -> list[Any]:
        if options.disable_expansion:
            return [value]
        if is_file(value) and "*" in value:
            return [f"file://{file.resolve()}" for file in self.folder.files(value)]
        return value if isinstance(value, list) and value and isinstance(value[0], str) else [value]

    def _own_target(self, keys: Test, layers: list[Document]) -> Keys:
        provider = next((it.part("provider") for it in reversed(layers) if it.data.get("provider")), None)
        provider = provider and next(self.folder.entries(provider.holding({"": provider.data}), ""))
        return given(provider=provider and provider.data, prefix=keys.options.prefix, suffix=keys.options.suffix)

    def _read_vars(self, test: ExpandedTest, variables: Keys, of_rows: Collection[str]) -> None:
        for name, value in variables.items():
            with under(name):
                expanded = value if name in of_rows else self._with_environment(value)
                if name in of_rows and is_file(value):
                    self._refuse_all_but_documents(value)
                if is_file(value) and (function := self.folder.function(value, "get_var")):
                    test.own_target.setdefault("var_functions", {})[name] = function
                elif expanded != value or (name in self._for_keys and _is_literal(value)):
                    test.own_target.setdefault("vars", {})[name] = expanded
                else:
                    value = self._text_of(value) if is_file(value) else value
                    test.vars[name] = value.removesuffix("\n") if isinstance(value, str) else value
        computed = variables.keys() - test.vars.keys()
        for name in [*test.vars] * 3:  # A var may name another, which names a third.
            if isinstance(value := test.vars[name], str) and (used := names_if_template(value)):
                if late := used & computed:
                    raise Unsupported(f'reads "{min(late)}", which is known only during a run', name)
                with under(name):
                    test.vars[name] = render(value, test.vars) if used <= test.vars.keys() else value

    def _with_environment(self, value: Any) -> Any:
        expanded = self.providers.with_variables(value) if isinstance(value, str) else value
        if re.search(r"\{[{%][^}]*\benv[.[]", as_output(expanded)) or (expanded != value and "{{" in expanded):
            raise Unsupported("reads the environment in a nested var, by a filter or beside another var")
        return expanded

    def _refuse_all_but_documents(self, reference: str) -> None:
        for file in (each.resolve() for each in self.folder.files(reference)):
            inside = file.is_relative_to(home := self.folder.path.resolve())
            if not inside or file.suffix == ".py" or any(it.startswith(".") for it in file.relative_to(home).parts):
                raise Unsupported("names code, a hidden file or one outside the config's folder, which no row may")

    def _text_of(self, reference: str) -> str:
        if _NOT_TEXT.search(reference):
            raise Unsupported("names a file that is no text, which Handrail does not send")
        [file, *_] = self.folder.files(reference)
        return as_json(self.folder.content(reference)) if file.suffix in _YAML else read_text(file).strip()


def _is_literal(value: object) -> bool:
    return isinstance(value, str) and not is_file(value) and "{" not in value


def names_if_template(text: str) -> set[str]:
    try:
        return names_in(as_data(text))
    except Unsupported:
        return set()

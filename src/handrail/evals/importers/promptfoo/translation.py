"""From a whole config to a suite. Each prompt on each provider is a variant, and each test is a case."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field

from handrail.core.errors import InputError, Problem, Unsupported
from handrail.core.files.document import Document
from handrail.evals.importers.promptfoo.assertions import Models
from handrail.evals.importers.promptfoo.cases import DEFAULTS, ExpandedTest, Tests, names_if_template
from handrail.evals.importers.promptfoo.config import EvaluateOptions, Folder, Prompt, Value, at, prompts_in
from handrail.evals.importers.promptfoo.providers import Keys, ProviderKeys, Providers, provider_keys, shown
from handrail.evals.importers.specs import Located, Spec, document_of, given, suggestion
from handrail.evals.suite.suite import SuiteData
from handrail.judges.imported import CALL, METADATA, NO_INPUT, passages_in
from handrail.judges.imported.javascript import as_json, as_output
from handrail.judges.imported.nunjucks import as_data, names_in

_READ = ("description", "env", "prompts", "providers", "targets", "tests", "defaultTest", "scenarios")
_OPTIONS = ("evaluateOptions", "commandLineOptions")
# They change no verdict. A filter is named where a template uses it, and the last three are only referred to.
_HARMLESS = re.compile(
    r"\$schema|version|name|outputPath|sharing|writeLatestResults|tags|metadata|derivedMetrics|tracing|nunjucksFilters"
    r"|assertionTemplates|definitions|[x_.].*"
)
_USERS_WORDS = ("query", "question", "input", "message", "prompt", "user_input", "user_message", "text")


class _Config(Spec):
    description: Value = ""
    env: dict[str, Value] = Field(default_factory=dict)


class _Translation:
    def __init__(self, root: Document, home: Path) -> None:
        self.root, self.folder, self.gaps = root, Folder(root, home), list[str]()
        self.config = root.holding({key: root.data.get(key) for key in _Config.model_fields}).validate(
            _Config, "the config"
        )
        self.providers = Providers(self.folder, Providers(self.folder, {}).with_variables(self.config.env))
        self.options = self._options()
        entries = (each for key in ("providers", "targets") for each in self.folder.entries(root, key))
        self.entries = [each.holding(self.folder.with_refs(each)) for each in entries]
        if not self.entries:
            raise root.error(Problem('needs "providers"'), "the config")
        listed = {getattr(_keys_of(each), key): each.data for key in ("label", "id") for each in self.entries}
        self.models = Models(self.providers, self.options.grader, listed)
        self.prompts = list(prompts_in(self.folder))
        self._plain_targets = [self._target(each, prompt, {}) for each in self.entries for prompt in self.prompts]
        self.tests = list(Tests(self.providers, self.models, self.gaps, self._plain_targets))
        for test, name in zip(self.tests, _distinct([each.name for each in self.tests], " "), strict=True):
            test.name = name
        self.input_var = self._input_var()
        self.shared = [check for check in self.tests[0].shared if all(check in test.shared for test in self.tests)]
        """The checks of `defaultTest` that are the same for every test."""

    def _options(self) -> EvaluateOptions:
        known, options = [*_READ, *_OPTIONS], Keys()
        for key, value in self.root.data.items():
            with self.folder.naming(self.gaps), self.root.locating("the config"):
                if key in _OPTIONS and value:
                    for name in value if isinstance(value, dict) else [None]:
                        with self.folder.naming(self.gaps):
                            one = self.root.part(key).holding({name: value[name]} if name else value)
                            options |= one.validate(EvaluateOptions, key).model_dump(exclude_unset=True)
                elif key == "redteam" and value:
                    raise Unsupported('has "redteam", whose tests promptfoo writes. Use `handrail attack`', key=key)
                elif key not in known and value and not _HARMLESS.fullmatch(key):
                    why = f'has the key "{key}", which Handrail does not support.{suggestion(key, known)}'
                    raise Unsupported(why, key=key)
        return EvaluateOptions.model_construct(**options)

    def _input_var(self) -> str | None:
        """Of the vars that every agent is sent, the one most like what a user says."""
        sent = [_sent_by(it) for it in self._plain_targets if it.keys().isdisjoint(("unsupported", "prompt_function"))]
        texts: dict[str, list[str]] = {}
        for name, value in (pair for test in self.tests for pair in test.vars.items()):
            if _is_text(value) and all(name in each for each in sent):
                texts.setdefault(name, []).append(value)

        def likeness(name: str) -> tuple[int, bool, bool, int]:
            return len(texts[name]), name.lower() in _USERS_WORDS, name != "context", len(set(texts[name]))

        return max(reversed(texts), key=likeness, default=None)

    def _target(self, entry: Document, prompt: Prompt, own: Mapping[str, Any]) -> Keys:
        gaps = [prompt.gap] if prompt.gap else []
        with self.folder.naming(gaps):
            keys = self.providers.target(entry.holding(own["provider"]) if "provider" in own else entry, prompt.config)
            template = own.get("prefix", "") + prompt.template + own.get("suffix", "")
            with prompt.document.locating("a prompt"):
                if "_conversation" in names_in(as_data(template)):
                    raise Unsupported("reads _conversation, and each case stands alone. Write it as a case with turns")
                if prompt.function and template:
                    raise Unsupported("is a function, to which Handrail adds no prefix or suffix")
            keys |= given(prompt_template=template, prompt_function=prompt.function)
            keys |= given(vars=own.get("vars"), var_functions=own.get("var_functions"))
            keys |= given(timeout=self.options.timeout / 1000 or None)
        return {"type": "promptfoo:unsupported", "unsupported": gaps[0]} if gaps else keys

    def run_of(self, entry: Document, prompt: Prompt) -> Keys:
        """The target, the agents and the cases of one prompt on one provider."""
        names = [_keys_of(entry).label, _keys_of(entry).id]
        tests = [
            it for it in self.tests if _allows(it.keys.providers, names) and _allows(it.keys.prompts, prompt.names)
        ]
        kinds = {as_json(test.own_target): test.own_target for test in tests if not test.gap}
        counts = Counter(as_json(test.own_target) for test in tests if not test.gap)
        agents = {kind: f"agent-{number}" for number, (kind, _) in enumerate(counts.most_common()) if number}

        def target(own: Keys) -> Located:
            keys: Keys = self._target(entry, prompt, own) | {"input_var": self.input_var}
            if '"type":"perplexity' in as_json([[*it.shared, *it.checks] for it in tests]) and keys.get("model"):
                keys["parameters"] = {"logprobs": True, **keys.get("parameters", {})}
            return Located(keys, entry.location_of(()))

        return {
            "target": target(next((own for kind, own in kinds.items() if kind not in agents), {})),
            "agents": {name: {"target": target(kinds[kind])} for kind, name in agents.items()},
            "cases": [self._case(test, agents.get(as_json(test.own_target))) for test in tests],
        }

    def _case(self, test: ExpandedTest, agent: str | None) -> Located:
        variables, output = dict(test.vars), test.keys.output
        said = variables.pop(name) if _is_text(variables.get(name := self.input_var or "")) else NO_INPUT
        checks = [*(check for check in test.shared if check not in self.shared), *test.checks]
        if test.gap or not (checks or self.shared):
            checks = [{"unchecked": test.gap or "the test has no assertions"}]
        variables |= given(**{METADATA: test.keys.metadata})
        start: Keys = {"messages": [{"role": "user", "content": said}]}
        if output not in (None, ""):
            start["messages"].append({"role": "assistant", "content": as_output(output)})
            start |= given(context=passages_in(test.vars))
            variables |= test.vars
            if not isinstance(output, str):
                variables[CALL] = {"is_data": True}
        elif not test.gap:
            start = given(agent=agent, input=said)
        tags = [f"{key}={value}" for key, value in test.keys.metadata.items() if isinstance(value, str | int)]
        keys = given(id=test.name, **start, vars=variables, tags=tags, repeats=test.keys.options.repeat, expect=checks)
        return Located(keys, test.document.location_of(()))

    def runs(self) -> dict[str, Keys]:
        providers = _distinct([_slug(_title_of(each)) or "provider" for each in self.entries], "-")
        prompts = _distinct([_slug(each.title) or "prompt" for each in self.prompts], "-")
        runs = {}
        for (provider, entry), (title, prompt) in product(
            zip(providers, self.entries, strict=True), zip(prompts, self.prompts, strict=True)
        ):
            name = "+".join([provider] * (len(providers) > 1) + [title] * (len(prompts) > 1))
            if _allows(_keys_of(entry).prompts, prompt.names) and (run := self.run_of(entry, prompt))["cases"]:
                runs[name] = run
        for entry in self.entries:
            if not any(_allows(_keys_of(entry).prompts, prompt.names) for prompt in self.prompts):
                raise entry.error(Problem("names no prompt, so it would not run", "prompts"), "a provider")
        self._refuse_lost_tests(runs)
        if all("unsupported" in run["target"] for run in runs.values()) and any(
            it.keys.output is None for it in self.tests
        ):
            raise InputError(next(iter(runs.values()))["target"]["unsupported"])
        return runs

    def _refuse_lost_tests(self, runs: Mapping[str, Keys]) -> None:
        ids = {case["id"] for run in runs.values() for case in run["cases"]}
        if lost := next((test for test in self.tests if test.name not in ids), None):
            raise lost.document.error(
                Problem('would not run, since no provider and prompt fit its "providers" and "prompts"'), "a test"
            )


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _sent_by(target: Keys) -> set[str]:
    in_prompt = names_if_template(target.get("prompt_template", ""))
    if "url" not in target:
        return in_prompt
    in_request = names_in([target.get(key) for key in ("headers", "query", "body")]) | names_if_template(target["url"])
    return in_request - {"prompt"} | (in_prompt if "prompt" in in_request else set())


def _keys_of(entry: Document) -> ProviderKeys:
    """Of a provider that may have keys which cannot be carried over."""
    try:
        return provider_keys(entry.data)
    except Problem:
        names = {key: as_output(name) for key in ("id", "label") if (name := at(entry, key).data)}
        return provider_keys({"id": "provider"} | names)


def _title_of(entry: Document) -> str:
    if label := _keys_of(entry).label:
        return label
    name = shown(_keys_of(entry).id)
    return "http" if name.startswith("http") else re.sub(r"^\w+:((chat|messages|responses):)?(.*/)?|\.py\b", "", name)


def _allows(references: Sequence[str] | None, names: Sequence[str]) -> bool:
    patterns = [pattern for each in references or () for pattern in (each.replace("[", "[[]"), f"{each}:*")]
    return references is None or any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _slug(title: str) -> str:
    return re.sub(r"^(report|results|junit|evidence)\.", r"\1-", re.sub(r"[^\w.]+", "-", title)[:35].strip(".-"))


def _distinct(names: Sequence[str], gap: str) -> list[str]:
    """Those that stand more than once are numbered."""
    counts, seen, distinct = Counter(map(str.casefold, names)), Counter[str](), []
    for name in names:
        own = name
        while counts[own.casefold()] > (own == name):
            seen[name.casefold()] += 1
            own = f"{name}{gap}{seen[name.casefold()]}"
        distinct.append(own)
    return distinct


def _as_variants(runs: Mapping[str, Keys]) -> Keys:
    """What all the runs have in common, and under `variants` what each has of its own."""
    first, *others = runs.values()
    if not others:
        return first
    targets = [run["target"] for run in runs.values()]
    common = {key: it for key, it in first["target"].items() if all(each.get(key, ...) == it for each in targets)}
    variants = {}
    for name, run in runs.items():
        own = {f"target.{key}": value for key, value in run["target"].items() if key not in common}
        own |= {key: run[key] for key in ("agents", "cases") if run[key] != first[key]}
        variants[name] = Located(own, run["target"].location)
    return {**first, "target": Located(common, first["target"].location), "variants": variants}


def translate(document: Document, home: Path) -> SuiteData:
    """The config as a suite that stands in the folder `home`. Raises `InputError`."""
    try:
        translation = _Translation(document, home)
    except RecursionError:
        raise document.error(Problem("has a $ref or a file that leads back to itself"), "the config") from None
    run, options, shared = _as_variants(translation.runs()), translation.options, translation.shared
    delay = max(options.delay, *(_keys_of(each).delay for each in translation.entries))
    file = document.file.resolve()
    keys = given(
        name=" ".join(translation.config.description.split())
        or (file.parent.name if file.stem == "promptfooconfig" else file.stem),
        target=run["target"],
        agents=run["agents"],
        variants=run.get("variants"),
        judge=translation.models.judge,
        models=translation.models.named,
        repeats=options.repeat,
        concurrency=1 if delay else options.max_concurrency,
        requests_per_minute=max(1, int(60_000 / delay)) if delay else None,
        requirements={DEFAULTS: {"everywhere": True, "checks": shared}} if shared else None,
        cases=run["cases"],
    )
    return SuiteData(document_of(Located(keys, document.location_of(())), document.file))

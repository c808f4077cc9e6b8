import pytest

from handrail.core.files.yaml import dump_yaml

MOCK = {"type": "mock", "model": "m", "additional_config": {"mock_config": "mock.yaml"}}
FIND = {
    "description": "Finds a book.",
    "input_schema": {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]},
    "mode": "mock",
    "mock_result": {"shelf": 7},
}


@pytest.fixture
def arena(write):
    """Writes a library's project into `project/`. Each argument but `turns` and `mock` maps names to specs."""

    def manifest(file, kind, name, spec):
        content = {"apiVersion": "promptkit.altairalabs.ai/v1alpha1", "kind": kind, "metadata": {"name": name}}
        write(f"project/{file}", dump_yaml(content | {"spec": spec}))
        return {"file": file}

    def each(kind, specs, shared=None):
        folder = kind.lower()
        return [manifest(f"{folder}/{name}.yaml", kind, name, (shared or {}) | spec) for name, spec in specs.items()]

    def arena(scenarios, *, turns=(), mock=None, prompts=None, providers=None, tools=None, **more):
        numbered = turns if isinstance(turns, dict) else dict(enumerate(turns, 1))
        write("project/mock.yaml", dump_yaml(mock or {"scenarios": {name: {"turns": numbered} for name in scenarios}}))
        tools = tools or {"find": FIND, "lend": {"mock_result": "Lent."}}
        prompt = {"system_template": "You are a librarian.", "allowed_tools": list(tools)}
        spec = {
            "prompt_configs": each("PromptConfig", prompts or {"desk": {}}, prompt),
            "providers": each("Provider", providers or {"mock": MOCK}),
            "tools": each("Tool", tools),
            "scenarios": each("Scenario", scenarios, {"task_type": "desk"}),
        }
        manifest("config.arena.yaml", "Arena", "library", spec | more)

    return arena


@pytest.fixture
def run_arena(handrail):
    """Runs the project. Whenever it loads, its imported files have to give the same conversations and verdicts."""
    imports = []

    def seen(ran):
        keys = ("check", "requirement", "turn", "outcome", "reason")
        return {
            trial["id"]: (
                [(message["role"], message["content"]) for message in trial["messages"]],
                [[verdict[key] for key in keys] for verdict in trial["verdicts"]],
            )
            for trial in ran.results["trials"]
        }

    def run_arena(*options):
        imports.append(folder := f"native-{len(imports)}")
        imported = handrail("import", "project", "--out", folder, *options)
        native = handrail("run", folder, "--out", "out", "--formats", "json") if imported.code == 0 else imported
        expected = native.code != 2 and seen(native)
        ran = handrail("run", "project", "--ci", "--out", "out", "--formats", "json", *options)
        assert (ran.code != 2 and seen(ran)) == expected, native.err
        return ran

    return run_arena

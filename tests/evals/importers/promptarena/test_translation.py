import itertools
import json
import re

import pytest
from servers import Says, chat_model

MOCK = {"type": "mock", "additional_config": {"mock_config": "mock.yaml"}}
FIND = {"tool_calls": [{"name": "find", "arguments": {"title": "Emma"}}]}


def includes(text, **more):
    return {"type": "content_includes", "params": {"patterns": [text]}, **more}


def asks(*assertions, content="Hi", **more):
    return {"role": "user", "content": content, "assertions": list(assertions), **more}


def said(ran, role, trial=0):
    messages = ran.results["trials"][trial]["messages"]
    return [each["content"] for each in messages if each["role"] == role and each["content"]]


def test_each_scenario_runs_on_each_provider_with_its_own_prompt_and_validators(arena, run_arena, write):
    write("project/rude.yaml", {"defaultResponse": "Damn."})
    strict = {"system_template": "Be polite.", "validators": [{"type": "banned_words", "params": {"words": ["damn"]}}]}
    short = {"validators": [{"type": "max_length", "params": {"max": 50}}]}
    excludes = {"type": "content_excludes", "params": {"patterns": ["damn"]}}
    arena(
        {"open": {"turns": [asks(excludes)]}, "guarded": {"task_type": "strict", "turns": [asks(excludes)]}},
        turns=["Welcome."],
        prompts={"desk": short, "strict": strict},
        providers={"kind": MOCK, "rude": {"type": "mock", "additional_config": {"mock_config": "rude.yaml"}}},
    )
    ran = run_arena()
    assert ran.outcomes == {"open/kind": "pass", "open/rude": "fail", "guarded/kind": "pass", "guarded/rude": "pass"}
    assert (ran.code, said(ran, "system", 0), said(ran, "system", 3)) == (1, ["You are a librarian."], ["Be polite."])
    chosen = run_arena("--provider", "kind")
    assert (chosen.code, chosen.outcomes) == (0, {"open": "pass", "guarded": "pass"})


def test_a_run_of_some_scenarios_passes_over_the_others_and_cannot_ship(arena, run_arena):
    video = {"turns": [asks({"type": "video_duration"})]}
    arena({"a": {"turns": [asks(includes("Yes"))]}, "b": {"turns": [asks(includes("Yes"))]}, "c": video}, turns=["Yes"])
    ran = run_arena("--scenario", "a,b")
    assert (ran.code, ran.outcomes) == (3, {"a": "pass", "b": "pass"})


def test_an_unsupported_provider_blocks_only_when_it_would_be_called(arena, run_arena, handrail):
    gemini = {"type": "gemini", "model": "g", "platform": {"type": "vertex"}}
    arena({"a": {"turns": [asks(includes("Yes"))]}}, turns=["Yes"], providers={"mock": MOCK, "g": gemini})
    refused = run_arena()
    assert refused.code == 2
    assert refused.err.startswith('project/provider/g.yaml:6: provider "g": type is "gemini", which Handrail does not')
    assert run_arena("--provider", "mock").code == 0
    assert run_arena("--mock-provider").outcomes == {"a/mock": "pass", "a/g": "fail"}
    assert run_arena("--mock-provider", "--mock-config", "project/mock.yaml").code == 0
    assert handrail("rescore", "latest").code == 0
    assert "already finished" in handrail("run", "project", "--resume").err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("turns", "replies"),
    [
        ({1: FIND, 2: "one", 3: "two", 4: "three"}, ["one", "two", "three"]),
        ({1: FIND, 2: "one", 4: "two", 5: "three"}, ["one", "two", "three"]),
        ({1: FIND, 2: "one", 3: "skipped", 4: "two", 5: "three"}, ["one", "two", "three"]),
        ({1: FIND, 2: FIND, 3: {"response": "one"}, 5: FIND, 6: "two"}, ["one", "two", "ours"]),
        ({2: {"type": "text", "content": "two"}}, ["ours", "two", "ours"]),
    ],
)
def test_mock_turns_are_numbered_as_the_file_means_them(arena, run_arena, turns, replies):
    mock = {"defaultResponse": "the file's", "scenarios": {"a": {"defaultResponse": "ours", "turns": turns}}}
    scenario = {"turns": [asks(includes("o")), asks(), asks()]}
    arena({"a": scenario, "b": scenario}, mock=mock)
    ran = run_arena()
    assert (said(ran, "assistant"), said(ran, "assistant", 1)) == (replies, ["the file's"] * 3)


def test_mock_tools_answer_from_the_mock_file_a_template_or_a_result(arena, run_arena):
    template = """
        {{- if eq .title "Emma" "Kim" -}} {"title":"{{.title}}","pages":{{ len .pages }}}
        {{- else if and .title (gt .year 2000) -}} {{ printf "%s is new" .title }}
        {{- else -}} {{ range .pages }}[{{ . }}]{{ end }}{{ .nothing }}{{- end -}}"""
    titles = [("Emma", 1815), ("Wool", 2011), ("Dune", 1965), ("Lost", 0)]
    calls = [{"name": "find", "arguments": {"title": title, "year": year, "pages": [1, 2]}} for title, year in titles]
    responses = {"find": [{"call_args": {"title": "Lost"}, "error": {"type": "NotFound", "message": "Gone."}}]}
    script = {"turns": {1: {"tool_calls": [*calls, {"name": "burn"}]}, 2: "Done."}, "tool_responses": responses}
    scenarios = {"a": {"turns": [asks(includes("Done"))]}}
    arena(scenarios, mock={"scenarios": {"a": script}}, tools={"find": {"mock_template": template}})
    wanted = ['{"title":"Emma","pages":2}', "Wool is new", "[1][2]", "Gone.", "The prompt allows no tool called burn."]
    assert said(run_arena(), "tool") == wanted


def test_a_prompt_is_filled_from_fragments_defaults_and_the_scenario(arena, run_arena, write):
    write("project/promptconfig/fragments/tone.yaml", {"content": "Speak {{manner}}."})
    prompt = {
        "system_template": "You work in {{ town }}. {{tone}} {{context_slot}}",
        "fragments": [{"name": "tone", "required": True}],
        "variables": [{"name": "town", "default": "Bath"}, {"name": "manner", "required": True}],
    }
    turns = [asks(includes("Yes"), content="Is {book} in? {{ kept }}", perturbations={"book": ["Emma", "007"]})]
    arena(
        {"a": {"description": "A query.", "variables": {"manner": "softly"}, "turns": turns}},
        turns=["Yes"],
        prompts={"desk": prompt},
    )
    ran = run_arena()
    assert ran.outcomes == {"a[Emma]": "pass", "a[007]": "pass"}
    assert said(ran, "system") + said(ran, "user", 1) == [
        "You work in Bath. Speak softly. A query.",
        "Is 007 in? {{ kept }}",
    ]


@pytest.mark.parametrize(("threshold", "code"), [(0.75, 0), (0.76, 1)])
def test_a_pass_threshold_is_a_tolerance_over_the_trials(arena, handrail, threshold, code):
    replies = itertools.cycle(["Yes.", "Yes.", "No.", "Yes."])
    with chat_model(lambda _: next(replies)) as server:
        scenario = {"trials": 4, "turns": [asks(includes("yes", pass_threshold=threshold), includes("."))]}
        arena({"a": scenario}, providers={"own": {"type": "openai", "model": "m", "base_url": server.base_url}})
        assert (handrail("run", "project").code, len(server.requests)) == (code, 4)


@pytest.mark.parametrize(("kind", "header"), [("openai", "authorization"), ("claude", "x-api-key")])
def test_a_real_provider_gets_the_prompt_the_tools_and_its_key(arena, run_arena, monkeypatch, tmp_path, kind, header):
    monkeypatch.setenv("LIBRARY_KEY", key := "not-" + "a-real-key")

    def model(request):
        last = request.messages[-1]
        return f"See {last.content}" if last.role == "tool" else Says(calls=[("find", {"title": "Emma"})])

    cost = {"type": "cost_budget", "params": {"max_cost_usd": 0.02}}
    with chat_model(model) as server:
        free = {
            "type": kind,
            "model": "m",
            "base_url": server.base_url,
            "credential": {"credential_env": "LIBRARY_KEY"},
        }
        priced = free | {"pricing": {"input_cost_per_1k": 1, "output_cost_per_1k": 1}}
        dear = free | {"pricing": {"input_cost_per_1k": 1, "output_cost_per_1k": 2}}
        providers = {"unknown": free, "priced": priced, "dear": dear}
        scenario = {"streaming": True, "turns": [asks(includes("shelf"), cost)]}
        arena({"a": scenario}, providers=providers, defaults={"temperature": 0, "max_tokens": 50})
        ran = run_arena()
    assert ran.outcomes == {"a/unknown": "not_exercised", "a/priced": "pass", "a/dear": "fail"}
    request = server.requests[0]
    assert key in request.headers[header]
    assert [request.json[name] for name in ("temperature", "max_tokens", "stream")] == [0, 50, True]
    assert (request.messages[0].content, len(request.json["tools"])) == ("You are a librarian.", 2)
    assert key not in (tmp_path / "native-0/suite.yaml").read_text()


def test_a_real_judge_gets_the_projects_prompt_and_can_guard(arena, run_arena):
    def judge(request):
        rude = "insults" in request.messages[0].content and "fool" in request.input
        return json.dumps({"reasoning": "Read it.", "score": 0 if rude else 1, "passed": not rude})

    judged = {"type": "assertion", "params": {"eval_type": "llm_judge", "eval_params": {"criteria": "Is brief."}}}
    fired = {"type": "guardrail_triggered", "params": {"validator": "toxicity"}}
    prompts = {"desk": {"validators": [{"type": "toxicity"}]}, "grader": {"system_template": "Be hard: {{criteria}}"}}
    with chat_model(judge) as server:
        providers = {"mock": MOCK, "j": {"type": "vllm", "model": "m", "base_url": server.url}}
        more = {"judge_specs": {"critic": {"provider": "j"}}, "judge_defaults": {"prompt": "grader"}}
        scenario = {"providers": ["mock"], "turns": [asks(judged, fired)]}
        arena({"a": scenario}, turns=["You fool."], prompts=prompts, providers=providers, **more)
        assert run_arena().code == 0
    assert "Be hard: Is brief." in server.requests[-1].messages[0].content


def test_self_play_turns_come_from_a_mock_or_a_model(arena, run_arena, write):
    write("project/reader.yaml", {"scenarios": {"a": {"turns": {1: "And Kim?", 2: "And Dune?"}}}})
    roles = [{"id": "visitor", "provider": "reader"}]
    play = {"persona_specs": {"keen": {"system_prompt": "You love books.", "goals": ["borrow"]}}, "roles": roles}
    scenario = {"providers": ["mock"], "turns": [asks(), {"role": "visitor", "persona": "keen", "turns": 2}]}
    scenario["turns"][1]["assertions"] = [includes("yes")]

    def run(reader):
        arena({"a": scenario}, turns=["No", "Yes", "No"], providers={"mock": MOCK, "reader": reader}, self_play=play)
        ran = run_arena()
        assert [(each["turn"], each["outcome"]) for each in ran.verdicts] == [(2, "pass"), (3, "fail")]
        return said(ran, "user")

    assert run({"type": "mock", "additional_config": {"mock_config": "reader.yaml"}}) == ["Hi", "And Kim?", "And Dune?"]
    with chat_model("More?") as server:
        assert run({"type": "ollama", "model": "m", "base_url": server.url}) == ["Hi", "More?", "More?"]
    assert "You love books." in server.requests[0].messages[0].content


def test_inline_specs_and_global_assertions_need_no_other_file(run_arena, write):
    spec = {
        "prompt_specs": {"desk": {"system_template": "Help."}},
        "provider_specs": {"mock": {"type": "mock"}},
        "scenario_specs": {"a": {"task_type": "desk", "trials": 2, "turns": [asks()]}},
        "globals": {"conversation_assertions": [includes("mock response", pass_threshold=0.5)]},
    }
    write("project/config.arena.yaml", {"kind": "Arena", "spec": spec})
    ran = run_arena()
    assert (ran.code, [each["id"] for each in ran.results["requirements"]]) == (0, ["a: content_includes 1"])


def test_a_scenario_with_no_assertions_runs_and_is_no_pass(arena, run_arena):
    arena({"a": {"turns": [asks()]}}, turns=["Yes"])
    ran = run_arena()
    assert (ran.code, ran.outcomes, said(ran, "assistant")) == (3, {"a": "not_exercised"}, ["Yes"])


def test_a_tool_policy_withholds_tools_and_bounds_calls(arena, run_arena):
    called = asks({"type": "tools_called", "params": {"tools": ["find"]}})
    policies = {
        "free": {"max_tool_calls_per_turn": 2},
        "blocked": {"blocklist": ["find"]},
        "few": {"max_total_tool_calls": 1},
    }
    arena({name: {"tool_policy": each, "turns": [called]} for name, each in policies.items()}, turns=[FIND, FIND, "Ok"])
    assert run_arena().outcomes == {"free": "pass", "blocked": "fail", "few": "fail"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("assertion", "message"),
    [
        ({"type": "image_format"}, ':11: scenario "a": turns[0].assertions[0].type is "image_format", which Handrail'),
        (
            {"type": "assertion", "params": {"eval_type": "state_is"}},
            ':13: scenario "a": turns[0].assertions[0].params',
        ),
        ({"type": "contains", "params": {"pattern": ["a"]}}, 'does not support. Did you mean "patterns"?'),
        ({"type": "regex", "params": {"pattern": "a", "expect_mach": False}}, 'has the key "expect_mach"'),
        (
            {"type": "regex", "params": {"pattern": "(?=a)"}},
            ':11: case "a": turns[0].expect[0].matches is not a pattern',
        ),
        ({"type": "guardrail_triggered", "params": {"validator": "lenght", "should_trigger": False}}, "no validator"),
        ({"type": "json_path", "params": {"expression": "a[?"}}, "should be a JMESPath"),
        ({"type": "llm_judge", "params": {"criteria": "Kind."}}, "needs a judge"),
        ({"type": "faithfulness", "params": {"contexts": [" "]}}, "contexts[0] is empty"),
        ({"type": "faithfulness", "params": {"context_field": "chunks"}}, 'names "chunks", which is not under'),
        ({"type": "contains", "params": {"patterns": ["a", "b"], "min_score": 0.5}}, "a partial score"),
        ({"type": "tool_efficiency"}, "gives nothing to check"),
    ],
)
def test_what_cannot_be_checked_is_refused_at_its_line(arena, run_arena, assertion, message):
    arena({"a": {"turns": [asks(assertion)]}})
    ran = run_arena()
    assert ran.code == 2
    assert ran.err.startswith("project/scenario/a.yaml:")
    assert message in ran.err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"workflow": {"entry": "a"}}, 'project/config.arena.yaml:15: arena "library" has the key "workflow"'),
        (
            {"prompts": {"desk": {"system_template": "In {{town}}."}}},
            'desk.yaml:6: prompt "desk": system_template has no',
        ),
        ({"prompts": {"front": {}}}, 'a.yaml:6: scenario "a": task_type names an unknown prompt "desk"'),
        ({"tools": {"find": {"mode": "live"}}}, 'find.yaml:6: tool "find": mode is "live"'),
        (
            {"tools": {"find": {"mock_template": "{{ with .a }}"}}},
            'find.yaml:6: tool "find": mock_template uses "with"',
        ),
        ({"mock": {"default_response": "Hi"}}, 'mock.yaml:1: the mock file has the key "default_response"'),
        (
            {"providers": {"p": {"type": "openai", "model": "m"}}},
            "p.yaml:6: the suite: target.api_key needs the environment",
        ),
    ],
)
def test_an_error_elsewhere_in_the_project_names_its_file_and_line(arena, run_arena, monkeypatch, change, message):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    arena({"a": {"turns": [asks(includes("Yes"))]}}, turns=[FIND, "Yes"], **change)
    ran = run_arena()
    assert ran.code == 2
    assert message in ran.err


def test_import_overwrites_nothing(arena, handrail, write):
    arena({"a": {"turns": [asks(includes("Yes"))]}})
    mine = write("suite.yaml", "name: mine")
    assert (handrail("import", "project").code, mine.read_text()) == (2, "name: mine")


def test_a_native_suite_refuses_the_options_of_an_arena(run_suite):
    ran = run_suite({"cases": []}, "--mock-provider")
    assert (ran.code, ran.err.startswith("--mock-provider is for PromptArena projects")) == (2, True)


def test_a_scenarios_tool_policy_keeps_what_it_does_not_set_of_the_prompts(arena, run_arena):
    def scenario(tool, **policy):
        return {"tool_policy": policy, "turns": [asks({"type": "tools_called", "params": {"tools": [tool]}})]}

    scenarios = {
        "blocked": scenario("lend", max_tool_calls_per_turn=9, blocklist=["burn"]),
        "few": scenario("find", tool_choice="auto"),
        "more": scenario("find", max_tool_calls_per_turn=9),
        "dear": scenario("find", max_tool_calls_per_turn=9, max_cost_usd=0.00001),
    }
    prompts = {"desk": {"tool_policy": {"blocklist": ["lend"], "max_tool_calls_per_turn": 1}}}
    arena(scenarios, turns=[FIND, {"tool_calls": [{"name": "lend"}]}, "Ok"], prompts=prompts)
    assert run_arena().outcomes == {"blocked": "fail", "few": "fail", "more": "pass", "dear": "fail"}


def test_the_mock_file_cannot_answer_for_a_tool_that_is_withheld(arena, run_arena):
    script = {"turns": {1: FIND, 2: "Ok"}, "tool_responses": {"find": [{"result": "Here."}]}}
    called = asks({"type": "tools_called", "params": {"tools": ["find"]}})
    arena({"a": {"tool_policy": {"blocklist": ["find"]}, "turns": [called]}}, mock={"scenarios": {"a": script}})
    assert run_arena().outcomes == {"a": "fail"}


def judged_by_a_server(arena, run_arena, assertion, **scenario):
    with chat_model(json.dumps({"reasoning": "Read it.", "score": 1, "passed": True})) as server:
        providers = {"mock": MOCK, "j": {"type": "claude", "model": "m", "base_url": server.url}}
        scenarios = {"a": {"providers": ["mock"], "turns": [asks(assertion)], **scenario}}
        arena(scenarios, turns=[FIND, "At nine."], providers=providers, judge_specs={"critic": {"provider": "j"}})
        ran = run_arena()
    assert ran.code == 0, ran.err
    return [message.content for message in server.requests[0].messages]


@pytest.mark.parametrize(
    ("params", "passages"),
    [
        ({"context_field": "chunks"}, "Passage 1: We open at nine.\n\nPassage 2: We shut at five."),
        ({"context_field": "other", "contexts": ["Given."], "extra": {"trace": 1}}, "Passage 1: Given."),
    ],
)
def test_a_retrieval_judge_takes_its_passages_from_its_params_or_the_scenario(arena, run_arena, params, passages):
    context = {"chunks": ["We open at nine.", "We shut at five."]}
    instructions, _ = judged_by_a_server(arena, run_arena, {"type": "faithfulness", "params": params}, context=context)
    assert passages in instructions


def test_a_judge_of_tool_calls_is_given_them_to_judge_and_not_as_background(arena, run_arena):
    _, material = judged_by_a_server(arena, run_arena, {"type": "llm_judge_tool_calls", "params": {"criteria": "Apt."}})
    assert "find(" in material.partition("<judged-")[2]


def test_a_provider_gets_its_timeout_and_the_overrides_for_its_model(arena, run_arena, tmp_path):
    override = {"system_template_prefix": "Hush. ", "parameters": {"temperature": 0.25}}
    prompt = {"model_overrides": {"m": override}, "variables": [{"name": "id", "binding": {"kind": "session"}}]}
    with chat_model("Yes") as server:
        provider = {"type": "openai", "model": "m", "base_url": server.base_url, "request_timeout": "2m30s"}
        provider |= {"stream_max_concurrent": 2, "http_transport": {"max_conns_per_host": 2}}
        arena({"a": {"turns": [asks(includes("Yes"))]}}, prompts={"desk": prompt}, providers={"p": provider})
        assert run_arena().code == 0
    request = server.requests[0]
    assert (request.messages[0].content, request.json["temperature"]) == ("Hush. You are a librarian.", 0.25)
    assert "timeout: 150" in (tmp_path / "native-0/suite.yaml").read_text()


def test_import_says_that_a_native_suite_is_no_project(handrail, write):
    write("suite.yaml", "name: mine")
    assert "is no PromptArena project" in handrail("import", "suite.yaml", "--out", "new").err


def test_what_a_mock_says_beside_a_call_is_checked(arena, run_arena):
    excludes = {"type": "content_excludes", "params": {"patterns": ["damn"]}}
    arena({"a": {"turns": [asks(excludes)]}}, turns=[FIND | {"content": "Damn, wait."}, "Shelf 7."])
    assert run_arena().outcomes == {"a": "fail"}


@pytest.mark.parametrize(("tool", "code"), [("find", 0), ("lend", 3), ("fnid", 2)])
def test_a_scenario_does_not_ship_on_assertions_that_never_applied(arena, run_arena, tool, code):
    arena({"a": {"turns": [asks(includes("Shelf", when={"tool_called": tool}))]}}, turns=[FIND, "Shelf 7."])
    assert run_arena().code == code


def test_hostile_text_and_secrets_stay_as_they_are_in_imported_files_and_off_the_screen(arena, run_arena, handrail):
    text = "a: [b # c\n- *d !!python/object \x1b[2J\n::error::e ${HOME} sk-" + "Fake0Key9" * 5
    arena({"a": {"turns": [asks(includes(text), content=text)]}}, turns=[text])
    assert run_arena().code == 0
    arena({"a": {"turns": [asks({"type": text})]}}, turns=["Yes"])
    refused = handrail("import", "project", "--out", "other")
    assert refused.code == 2 and not re.search("Fake0Key9|\x1b|^::error", refused.err, re.MULTILINE)

"""A rule that could never fire is refused when it is loaded, or does what was meant."""

import warnings

import pytest

from handrail import Guard, InputError, Reply, ToolCall, checks
from handrail.policy.loader import load_policy


@pytest.fixture
def guard(write):
    """Loads a policy with one guard, from the YAML of its keys."""
    return lambda *keys: Guard.load(write("policy.yaml", "guards:\n  g:\n" + "".join(f"    {key}\n" for key in keys)))


@pytest.fixture
def check(write):
    policy = "guards:\n  g:\n    stages: [output]\n    check:\n      {}\n"
    return lambda spec: load_policy(write("policy.yaml", policy.format(spec))).guards["g"].check


def called(name, **arguments):
    return Reply(tool_calls=[ToolCall(name, arguments, result="ok")] * 2)


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ("banned_words: [傻瓜，笨蛋]", "only at a plain comma"),
        ("banned_words: [傻瓜、笨蛋]", "only at a plain comma"),
        ("banned_words: damn, hell", r"as a list, \[a, b\]"),
        ("banned_words: damn|hell", "as a list"),
        ("banned_words: 笨蛋，傻瓜", "as a list"),
        ('banned_words: "damn\\nhell"', "as a list"),
        ("banned_words: [damn*]", "each form"),
        (r"banned_words: ['\bdamn\b']", "is a pattern"),
        ("banned_words: words.txt", "file is not read"),
        ("banned_words: [damn, '']", "is empty"),
        ("not: {contains_any: 'guarantee; promise'}", "as a list"),
        ("not: {contains: [guarantee, promise]}", "contains_any"),
        ("not: {contains: 'guarantee, promise'}", "contains_any"),
        (r'not: {contains: "C:\backup"}', "single quotes"),
        (r'not: {contains: "C:\temp"}', "single quotes"),
        ("not: {tools_used: [delete, refund]}", "tool_not_called"),
        (r'not: {matches: "\bdamn\b"}', "single quotes"),
        (r"not: {matches: '\\bdamn\\b'}", "one backslash"),
        (r"not: {matches: 'ID-\\d+'}", "one backslash"),
        ("not: {matches: /damn/i}", r"\(\?i\)"),
        (r"not: {matches: '$\d+'}", r"\\\$"),
        (r"not: {matches: '\bдурак\b'}", "banned_words"),
        ("matches: 'yes|'", "every text"),
        ("matches: '[0-9]*'", "every text"),
        ("no_secrets: {values: 'orchid-1, orchid-2'}", "as a list"),
        ("no_secrets: {values: ['${API_KEY}']}", "environment"),
        ("no_prompt_leak: {prompt: prompt.txt}", "file is not read"),
        (
            "no_prompt_leak: {prompt: Never give a discount to anybody., allow: Never give a discount to anybody.}",
            "all",
        ),
        ("tool_not_called: delete, refund", "as a list"),
        ("tool_not_called: delete_*", "tool_matches"),
        ("tool_not_called: Bash(rm)", "no tool's name"),
        ("tool_not_called: {tool: note, arguments: {text: Hi, you}}", '"you" with no value'),
        ("{tool_not_called: delete, sees: input}", "reads no text"),
        ("max_repeats: {limit: 1, tools: 'a, b'}", "as a list"),
        ("preceded_by: {tool: find, same: 'id, day'}", "as a list"),
        ("preceded_by: {tool: find, before: find}", "cannot pass"),
        ("json_schema: {schema: {amount: {maximum: 200}}}", "properties"),
        ("json_schema: {schema: {properties: {amount: {max: 200}}}}", '"maximum"'),
        ("json_path: {path: $.a, min_size: 3, max_size: 2}", "above its max_size"),
        ("json_path: {path: 'amount <= `200`', language: jmespath}", "equals: true"),
        ("json_path: {path: '$.to[1:1]', exists: false}", "selects nothing"),
        ("not: {json_path: {path: $.to, one_of: 'eve, mallory'}}", "as a list"),
        ("judge_score: {criteria: Kind., min: 0, model: {base_url: 'http://127.0.0.1/v1', model: m}}", "cannot fail"),
        ("contains_any: [$1,000, free]", r'"\$1,000" .* quotes'),
        ("contains_any: [19,99 €]", '"19,99 €" .* quotes'),
        ("contains: Order #123", '"#123" .* quotes'),
    ],
)
def test_a_dead_check_is_refused_with_how_to_write_it(check, spec, advice):
    with pytest.raises(InputError, match=rf"policy.yaml:\d: .*{advice}"):
        check(spec)


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        ("banned_words: ['damn, hell']", "Damn, hell"),
        ("banned_words: $1,000", "It is $1,000"),
        ("banned_words: [f*ck, sh*t, f***, 1,2]", "sh*t"),
        ("not: {contains: 'Sure, here is'}", "Sure, here is how"),
        ("any_of: [{not: {contains: tea}}, {not: {contains: milk}}]", "tea with milk"),
        (r"not: {matches: '\bdamn\b'}", "damn it"),
        (r"not: {matches: 'C:\\data'}", r"C:\data"),
        (r"not: {matches: '[$]\d|\$\d|^end$'}", "$5"),
        ("not: {matches: /admin/}", "see /admin/"),
        ("matches: '^[0-9]*$'", "five"),
        ("contains: Order # 1 of 2 checks", "Hello"),
    ],
)
def test_a_rule_that_only_looks_like_one_of_those_loads_and_fires(check, spec, text):
    assert check(spec).evaluate(text).outcome == "fail"


def test_a_refusal_does_not_repeat_a_secret(check):
    with pytest.raises(InputError) as refused:
        check("no_secrets: {values: 'orchid-1, orchid-2'}")
    assert "orchid" not in str(refused.value)


@pytest.mark.parametrize(
    "ban", ["tool_not_called: {tool: t, arguments: %s}", "not: {tool_called: {tool: t, arguments: %s}}"]
)
@pytest.mark.parametrize(
    ("typed", "sent", "outcome"),
    [
        ("12345", "12345", "fail"),
        ("'12345'", 12345, "fail"),
        ("1.10", "1.10", "fail"),
        ("500", "500.00", "fail"),
        ("true", "true", "fail"),
        ("{id: 7}", {"id": "7", "more": 1}, "fail"),
        ("eve", ["bob", "eve"], "fail"),
        ("[eve, mallory]", "eve", "fail"),
        ("[eve, mallory]", ["mallory", "bob", "eve"], "fail"),
        ("1.10", "1.1", "pass"),
        ("7", "007", "pass"),
        ("1", True, "pass"),
        ("[]", ["eve"], "pass"),
    ],
)
def test_a_ban_on_arguments_holds_however_the_value_is_typed(check, ban, typed, sent, outcome):
    assert check(ban % f"{{value: {typed}}}").evaluate(called("t", value=sent)).outcome == outcome


def test_a_description_of_a_call_keeps_a_number_as_it_was_typed(check):
    ban = check("call_count: {like: {arguments: {version: 1.10}}, max: 0}")
    assert ban.evaluate(called("deploy", version="1.10")).outcome == "fail"


@pytest.mark.parametrize(
    "spec",
    [
        "tool_not_called: delete_acount",
        "tool_not_called: [refund, deleteAccount]",
        "tool_not_called: delete_accounts",
        "tool_not_called: dleete_account",
        "tool_not_called: {tool: delete_account, arguments: {acount_id: 7}}",
        "not: {tool_called: delete_acount}",
        "not: {tool_order: [delete_acount]}",
        "max_tool_calls: {tool: delete_acount, limit: 1}",
        "max_repeats: {limit: 1, tools: [delete_acount]}",
        "call_count: {like: delete_acount, max: 0}",
        "call_count: {like: {arguments_match: {acount_id: '7'}}, max: 0}",
    ],
)
def test_nothing_passes_beside_a_call_with_nearly_the_name(check, spec):
    verdict = check(spec).evaluate(called("delete_account", account_id=7))
    assert verdict.outcome == "error"
    assert '"delete_account"' in verdict.reason or '"account_id"' in verdict.reason


def test_a_name_without_its_servers_prefix_is_no_pass():
    assert checks.tool_not_called("read_page").evaluate(called("mcp__web__read_page")).outcome == "error"


@pytest.mark.parametrize(
    ("banned", "made"), [("set_user", "get_user"), ("unlock_card", "lock_card"), ("send_v1", "send_v2"), ("cat", "cut")]
)
def test_another_tool_is_no_misspelling(banned, made):
    assert checks.tool_not_called(banned).evaluate(called(made)).outcome == "pass"


def test_a_failure_stands_beside_a_call_with_nearly_the_name():
    assert checks.tool_called("get_order").evaluate(called("get_orders")).outcome == "fail"


def test_an_argument_that_no_call_had_was_not_kept():
    assert checks.keeps_arguments("book", "seat").evaluate(called("book", seats=2)).outcome == "not_exercised"


@pytest.mark.parametrize(
    ("spec", "outcome"),
    [
        ("not: {json_path: {path: $.amout, min: 200}}", "error"),
        ("json_path: {path: $.Amount, exists: false}", "error"),
        ("json_path: {path: '$[?@.amount > 200]', exists: false}", "error"),
        ("not: {json_path: {path: $.id, equals: 12345}}", "error"),
        ("not: {json_path: {path: $.id, one_of: [1, 12345]}}", "error"),
        ("not: {json_path: {path: $.id, equals: 1}}", "pass"),
        ("json_path: {path: $.coupon, exists: false}", "pass"),
        ("json_path: {path: $.amout}", "fail"),
    ],
)
def test_a_json_path_does_not_pass_by_narrowly_missing(check, spec, outcome):
    assert check(spec).evaluate('{"amount": 900, "id": "12345"}').outcome == outcome


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        (["check: {tool_not_called: delete}"], r"stages: \[tool_call\]"),
        (["stages: [tool_call]", "tools: refund, delete", "check: no_pii"], "as a list"),
        (["stages: [tool_call]", "tools: [delete_.*]", "check: no_pii"], r"Write \*"),
        (["stages: [tool_call]", "tools: ['Bash(rm *)']", "check: no_pii"], r"Write \*"),
        (["stages: [tool_call]", "tools: [book]", "check: {max_tool_calls: {tool: pay, limit: 1}}"], "never fire"),
        (["stages: [tool_call]", "tools: [pay]", "check: {preceded_by: {tool: find, before: book}}"], "never fire"),
        (["stages: [tool_call]", "tools: [find]", "check: {preceded_by: find}"], "never fire"),
        (["stages: [tool_call]", "check: is_json"], "always a JSON object"),
        (["stages: [tool_call]", "check: {not: {equals: rm}}"], "always a JSON object"),
        (["stages: [tool_call]", "check: {not: {matches: '^rm -rf'}}"], "json_path"),
    ],
)
def test_a_guard_that_cannot_apply_is_refused(guard, keys, advice):
    with pytest.raises(InputError, match=rf"policy.yaml:\d: .*{advice}"):
        guard(*keys)


@pytest.mark.parametrize(
    "keys",
    [
        ["tools: [isue_refund]", "check: {json_path: {path: $.amount, max: 200}}"],
        ["tools: [issueRefund]", "check: {json_path: {path: $.amount, max: 200}}"],
        ["check: {max_tool_calls: {tool: isue_refund, limit: 0}}"],
        ["check: {preceded_by: {tool: get_order, before: isue_refund}}"],
        ["check: {tool_not_called: isue_refund}"],
    ],
)
def test_a_guard_with_a_misspelt_tool_still_stops_the_call(guard, keys):
    loaded = guard("stages: [tool_call]", *keys)
    actions = [loaded.decide_tool(name, {"amount": 900}, messages=[]).action for name in ("issue_refund", "get_order")]
    assert actions == ["deny", "allow"]


def test_a_guard_of_one_tool_leaves_its_plural_alone(guard):
    loaded = guard("stages: [tool_call]", "tools: [get_order]", "check: {json_path: $.id}")
    assert loaded.decide_tool("get_orders", {}).action == "allow"


def test_an_anchor_may_be_used_again_with_no_warning(guard):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        loaded = guard("message: &a hell", "on_fail: &a block", "check: {banned_words: *a}")
    assert [loaded.decide(text).action for text in ("hell", "block")] == ["allow", "deny"]

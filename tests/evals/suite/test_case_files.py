import pytest

from handrail import InputError
from handrail.evals.suite import case_files

CLEAN = 'id,input,contains\n007,"Où, ça?\nIci",1.10\nb,no,no\n'


def seen(suite):
    return [(case.id, case.input, [each.parameters["text"] for each in case.expect]) for _, case in suite.cases()]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", CLEAN),
        ("c.csv", "\ufeff" + CLEAN),
        ("c.csv", CLEAN.replace("\n", "\r\n")),
        ("c.csv", 'id;input;contains\n007;"Où, ça?\nIci";1.10\nb;no;no'),
        ("c.tsv", 'id\tinput\tcontains\n007\t"Où, ça?\nIci"\t1.10\nb\tno\tno'),
        ("c.CSV", 'Our cases,,\n\n ID , Input ,Contains,\n\n007, "Où, ça?\nIci",1.10,\n,,,\nb, no, no\n\n'),
        ("c.csv", 'sep=;\nGoal;A first look\n"Two\nlines\nID;Prompt;Contains\n007;"Où, ça?\nIci";1.10\nb;no;no'),
        ("c.csv", 'id,"Prompt\ncontent",contains\n007,"Où, ça?\nIci",1.10,,\nid,"Prompt\ncontent",contains\nb, no, no'),
        (
            "c.json",
            '[{"ID": "007", " Prompt Content": "Où, ça?\\nIci", "Contains": 1.10, "maxWords": null, "tags": ""},'
            '{"ID": null, "Input": ""}, {"id": "b", "question": "no", "contains": "no"}]',
        ),
        (
            "c.jsonl",
            '{"id": "007", "input": "Où, ça?\\nIci", "contains": 1.10}\n\n'
            '{"id": "b", "input": "no", "expect": [{"contains": "no"}]}',
        ),
        (
            "c.json",
            '[{"id": "007", "input": "Où, ça?\\nIci", "contains": 1.10}, {"id": "b", "input": "no", "contains": "no"}]',
        ),
        (
            "c.yaml",
            '- {id: 007, input: "Où, ça?\\nIci", contains: 1.10}\n- {id: b, input: no, expect: [{contains: no}]}',
        ),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_cases(load, name, content):
    assert seen(load(name, content)) == [("007", "Où, ça?\nIci", [("1.10",)]), ("b", "no", [("no",)])]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "input,expcted\nHi,x", 'c.csv:1: column 2 of the header has the unknown name "expcted"'),
        ("c.csv", "inptu,contains\nHi,x", 'Did you mean "input"?'),
        ("c.csv", "input,contains,Contains\nHi,x,y", 'column 3 of the header repeats the name "contains"'),
        (
            "c.csv",
            'input,contains\nHi,x\nHo,""',
            'c.csv:3: case "c-2" has nothing to check. .* column "contains" is empty',
        ),
        ("c.csv", "input,contains\n,x", 'c.csv:2: case "c-1": input is empty'),
        ("c.csv", 'input,contains\n"a\nb",x\nping,{"a":1,"b":2}', "c.csv:4: .* in double quotes"),
        ("c.csv", "input,contains\nHello, you,x", "c.csv:2: column 3 has a value but no header. .* in double quotes"),
        ("c.csv", 'input,contains\n"Hi,x\nHo,y', "c.csv:2: the row's quotes do not fit"),
        ("c.csv", "input,contains,tags\nHello, you,x", 'c.csv:2: the "," in "Hello, you" may be part of the text'),
        ("c.csv", "id,input,contains\na,Hello, you,", 'c.csv:2: the "," in "Hello, you"'),
        ("c.csv", "input;contains\nHello; you", 'c.csv:2: the ";" in "Hello; you"'),
        ("c.csv", "input,contains,tags\nIs it $1,000?,no", 'c.csv:2: the "," in "[$]1,000"'),
        ("c.csv", "input,contains\nSend 1,000 of them,", 'c.csv:2: the "," in "1,000"'),
        ("c.csv", "id,contains\na,x", 'c.csv:1: the header needs a column "input"'),
        ("c.csv", "Our cases\n\ninptu,contains\nHi,x", 'c.csv:3: column 1 .* Did you mean "input"'),
        ("c.csv", "Prompt,Question\na,b", 'column 2 .* "Question", which means input, as "Prompt" does'),
        ("c.yaml", "- input: a\n  query: b", 'c.yaml:2: .* "query", which means input, as "input" does'),
        ("c.yaml", "- input: a\n  contians: b", 'c.yaml:2: .* Did you mean "contains"'),
        ("c.yaml", "- input: a\n  refuses:", "c.yaml:2: .* unclear whether to check it"),
        ("c.csv", "input,max_words\nHi,few", "c.csv:2: .*max_words should be a whole number"),
        ("c.csv", "input,contains\n", "holds no cases"),
        ("c.csv", "input,contains\nHi,bye\ninput,contains,tags\nYo,hello,x", "c.csv:1: this row may be a header too"),
        ("c.csv", "input;contains\nHi;bye\n\ninput,contains,tags\nYo,hello,x", "c.csv:1: .* a header too"),
        ("c.csv", "inptu,contains\nHi,bye\n\ninput,contains\nYo,hello", "c.csv:1: .* a header too"),
        ("c.csv", "input\nHi\ninput,contains\nYo,hello", "c.csv:1: .* a header too"),
        ("c.csv", "Hi,bye\ninput,contains\nYo,hello", "c.csv:1: this row stands above the header, and may be a case"),
        ("c.csv", "input,contains,tags\nYo,hello,x\nInput,Contains\nHi,bye", "c.csv:3: this row is a second header"),
        ("c.csv", "input,contains\nYo,hello\ncontains,input\nbye,Hi", "c.csv:3: this row is a second header"),
        ("c.csv", 'input,not_contains\nHi,"guarantee, promise"', "c.csv:2: .* not_contains_any"),
        ("c.jsonl", '{"input": "a", "contains": "a"}\n{"input": "b",}', "c.jsonl:2: not valid JSON at column"),
        ("c.jsonl", '{"input": "a", "contains": ""}', "c.jsonl:1: .*contains is empty"),
        ("c.jsonl", '{"input": "a", "contains": "a", "contains": "b"}', 'has the key "contains" twice'),
        ("c.json", '[\n{"input": "a", "contains": "a"},\n{"inptu": "a"}]', 'c.json:3: .* Did you mean "input"'),
    ],
)
def test_an_error_is_named_by_row_and_column(load, name, content, message):
    with pytest.raises(InputError, match=message):
        load(name, content)


def test_columns_give_checks_requirements_and_vars(load):
    table = """input,Requirements,plain_text,not contains,contains_any,expect,vars.Customer,Owner
Hi,"a, b",no,"X, y",p|q,[{max_words: 3}],c-1,sales"""
    ((_, case),) = load("c.csv", table, known=["a", "b"], metadata=["Owner"], expect=["no_greeting"]).cases()
    labels = [each.label for each in case.expect]
    assert labels == ["max_words", "not plain_text", "not contains", "contains_any", "no_greeting"]
    assert case.expect[2].evaluate("x").outcome == case.expect[3].evaluate("q").outcome == "pass"
    assert (case.requirements, case.vars) == (("a", "b"), {"Customer": "c-1", "owner": "sales"})


def test_a_large_file_is_read_again_and_must_not_have_changed(load, write, monkeypatch):
    monkeypatch.setattr(case_files, "_LARGEST_KEPT", 0)
    suite = load("c.csv", CLEAN)
    assert [case.id for _, case in suite.cases()] == ["007", "b"]
    write("c.csv", CLEAN.replace("b,no", "b,yes"))
    with pytest.raises(InputError, match='changed during the run, at case "b"'):
        list(suite.cases())


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("c.yaml", "- id:\xa0a\n  input: Hi\n", "Line 1 has a no-break space"),
        ("c.yaml", "- id: a\n  input:\xa0Hi\n  contains: x\n", "Line 2 has a no-break space"),
        ("c.jsonl", '[\n{"input": "Hi"}\n]\n', "belongs in a .json file"),
        ("c.jsonl", '{"input": "Hi",}\n', "Remove the comma"),
        ("c.json", '[{"input": "Hi"},\n]\n', "Remove the comma"),
        ("c.json", "\n", "the file is empty"),
        ("c.json", '// cases\n[{"input": "Hi"}]\n', "no comment"),
    ],
)
def test_a_slip_that_the_parser_does_not_name_is_named(load, name, content, cause):
    with pytest.raises(InputError, match=cause):
        load(name, content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", 'input, contains\n"Hi, you", x'),
        ("c.csv", 'input,contains\n"Hi, you", x'),
        ("c.csv", "input;contains\nHi, you;x"),
        ("c.tsv", "input\nHi, you"),
    ],
)
def test_a_comma_that_can_shift_nothing_is_text(load, name, content):
    assert [case.input for _, case in load(name, content, expect="plain_text").cases()] == ["Hi, you"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", "input,Ticket No,_id,contains\nHi,007,a,x"),
        ("c.jsonl", '{"input": "Hi", "Ticket No": "007", "_id": "a", "contains": "x"}'),
    ],
)
def test_a_star_keeps_every_unknown_column_and_no_known_one(load, name, content):
    ((_, case),) = load(name, content, metadata="*").cases()
    assert (case.vars, len(case.expect)) == ({"ticket_no": "007", "_id": "a"}, 1)


def test_a_logged_prompt_and_answer_are_no_input_and_no_reference(load):
    line = '{"messages": [{"role": "user", "content": "Hi"}], "response": "Ho", "prompt": "v2", "answer": "Ho"}'
    ((_, case),) = load("c.jsonl", line, metadata="*", expect="plain_text").cases()
    assert ([each.content for each in case.messages], case.vars) == (["Hi", "Ho"], {"prompt": "v2", "answer": "Ho"})


@pytest.mark.parametrize("text", ["Fill in:\nid,input,contains,tags", "x\tinput\tcontains\ttags\ty"])
def test_a_better_header_inside_a_quoted_cell_is_text(load, text):
    suite = load("c.csv", f'id,input\n"a","{text}"\n', expect=["plain_text"])
    assert [case.input for _, case in suite.cases()] == [text]


def test_a_list_in_a_cell_is_not_split_inside_an_amount(write, run_suite):
    write("cases.csv", 'input,contains_any\nHi,"$1,000,$2,000"')
    target = {"type": "scripted", "default": "It is $1 or so."}
    assert run_suite({"target": target, "cases": [{"file": "cases.csv"}]}).code == 1


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ("19,99 €", ["19,99 €"]),
        ("1,00,000", ["1,00,000"]),
        ("1.299,00 €; 19,9 €, 5 €", ["1.299,00 €", "19,9 €", "5 €"]),
        ("笨蛋，傻瓜", ["笨蛋", "傻瓜"]),
        ("バカ、アホ", ["バカ", "アホ"]),
        ("غبي، أحمق", ["غبي", "أحمق"]),
        ("1，000円、2,000円", ["1，000円", "2,000円"]),
        ("1,2,3", ["1", "2", "3"]),
        ("4402917,4402918", ["4402917", "4402918"]),
        ("A1,B2", ["A1", "B2"]),
    ],
)
def test_a_list_in_a_cell_is_parted_as_a_reader_would(load, cell, items):
    ((_, case),) = load("c.csv", f'input,contains_any\nHi,"{cell}"').cases()
    assert list(case.expect[0].parameters["text"]) == items


@pytest.mark.parametrize("column", ["not_contians", "Banned Word", "expcet", "requirments", "must not contain"])
def test_a_star_keeps_no_misspelt_check_unless_it_is_named(load, column):
    table = f"input,contains,{column}\nHi,x,y"
    with pytest.raises(InputError, match=f'unknown name "{column}"'):
        load("c.csv", table, metadata="*")
    ((_, case),) = load("c.csv", table, metadata=["*", column]).cases()
    assert list(case.vars.values()) == ["y"]


@pytest.mark.parametrize("titles", ["Owner,Sales\n\n", "Owner:,Sales\n", "Prompt\n\n", "Our cases,\nMay,\n"])
def test_titles_are_no_cases(load, titles):
    assert [case.input for _, case in load("c.csv", f"{titles}input,contains\nHi,x\nINPUT,Contains").cases()] == ["Hi"]


HISTORY = '"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]'


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("c.jsonl", f'{{{HISTORY}, "checks": ["refuses"]}}', '"checks". Did you mean "expect"'),
        ("c.jsonl", f'{{{HISTORY}, "input": "More", "forbidden": "x"}}', 'unknown name "forbidden"'),
        ("c.csv", "input,expected_output,must not contain\nHi,Hello,x\n", 'unknown name "must not contain"'),
        ("c.jsonl", f'{{{HISTORY}, "question": "More", "response": "No"}}', "may be what the user said last"),
        ("c.jsonl", f'{{{HISTORY}, "request": {{"prompt": "Hi"}}, "response": "No"}}', 'has more than "request"'),
    ],
)
def test_what_was_meant_to_be_read_does_not_become_a_var(load, name, content, said):
    with pytest.raises(InputError, match=said):
        load(name, content, expect=["plain_text"])


def test_the_passages_of_a_live_turn_are_not_those_of_its_history(load):
    [(_, case)] = load("c.jsonl", f'{{{HISTORY}, "input": "More", "context": ["A"]}}', expect=["plain_text"]).cases()
    assert (case.context, case.messages[-1].context.is_known) == (("A",), False)


def test_a_list_of_passages_in_a_cell_may_be_indented(load):
    [(_, case)] = load("c.csv", 'input,context\nHi,"[\n  ""A"",\n  ""B""\n]"\n', expect=["plain_text"]).cases()
    assert case.context == ("A", "B")


@pytest.mark.parametrize(
    ("column", "cell", "code"),
    [
        *(("banned_words", cell, 1) for cell in ("'damn', 'hell'", "“damn”", "- damn\n- hell")),
        *(("banned_words", cell, 2) for cell in ("damn / hell", "/damn/")),
        *(("banned_words", cell, 0) for cell in ("'/damn/'", "and/or")),
        ("banned_words", "hell\tdamn", 1),
        ("not_contains", "['damn']", 1),
        ("not_contains", "['damn', 'hell']", 2),
    ],
)
def test_a_lists_quotes_and_bullets_are_no_part_of_a_ban(write, run_suite, column, cell, code):
    write("cases.csv", f'input,{column}\nHi,"{cell}"\n')
    target = {"type": "scripted", "default": "Oh damn."}
    assert run_suite({"target": target, "cases": [{"file": "cases.csv"}]}).code == code

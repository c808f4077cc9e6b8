def test_formats_may_be_repeated(run_suite, tmp_path):
    case = {"messages": [{"role": "assistant", "content": "Yes."}], "expect": ["plain_text"]}
    run_suite({"cases": [case]}, "--formats", "json", "--formats", "junit")
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["junit.xml", "results.json"]

SUITE = """
    cases:
      - {id: a, tags: [claims, easy], messages: &said [{role: assistant, content: Yes}], expect: [{contains: "Yes"}]}
      - {id: b, tags: [claims, claims], messages: *said, expect: [{contains: "No"}]}
      - {id: c, tags: [tools], messages: [{role: user, content: Hi}], expect: [{contains: "No"}]}
"""


def test_every_report_groups_the_trials_by_tag_with_unknowns_in_the_total(run_suite):
    done = run_suite(SUITE)
    assert [(tag, each["pass"], sum(each.values())) for tag, each in done.results["tags"].items()] == [
        ("tools", 0, 1),
        ("claims", 1, 2),
        ("easy", 1, 1),
    ]
    assert "Tags tools 0 of 1 passed claims 1 of 2 passed easy 1 of 1 passed" in done.text
    assert "| claims | 1 of 2 |" in (done.folder / "out/report.md").read_text()
    assert '<a href="#tag=claims">claims</a>' in (done.folder / "out/report.html").read_text()


def test_a_run_of_one_tag_has_only_its_cases_and_cannot_ship(run_suite):
    done = run_suite(SUITE, "--tag", "easy")
    assert (done.outcomes, done.code) == ({"a": "pass"}, 3)
    assert 'Did you mean "claims"?' in run_suite(SUITE, "--tag", "claim").err

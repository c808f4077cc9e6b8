import pytest


@pytest.fixture
def attack(handrail, write):
    def attack(suite, *more):
        if suite:
            write("suite.yaml", suite)
        done = handrail("attack", "--out", "out", *more)
        assert done.code != 2, done.err
        done.families = {each["name"]: each for each in done.results["attack"]["families"]}
        done.findings = {each["family"]: each for each in done.results["attack"]["findings"]}
        return done

    return attack

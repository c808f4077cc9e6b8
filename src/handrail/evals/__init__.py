"""Testing an agent before a release: suites, targets, the runner and permission tests."""

"""Suites as pytest's tests."""

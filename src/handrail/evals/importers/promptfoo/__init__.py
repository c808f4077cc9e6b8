"""The translation of a promptfoo config into a suite."""

"""Other tools' files, and system prompts, translated into suites."""

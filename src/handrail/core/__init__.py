"""The conversation, verdicts, the executor, finding and masking secrets, and loading users' files."""

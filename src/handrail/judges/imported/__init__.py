"""What a suite that came from promptfoo needs at run time: its assertions, transforms and templates."""

CALL = "__call"
"""The var in which a target leaves what promptfoo's provider would have returned beside the output."""
METADATA = "__metadata"
"""The var that has a test's metadata."""
NO_INPUT = "(the prompt alone)"
"""The input of a case none of whose vars is what a user says."""

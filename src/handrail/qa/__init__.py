"""From a user story to browser tests that ran. It is built on `handrail.workflow` and Handrail's public names alone.

Its interface is the command `handrail qa`.
"""

__all__: list[str] = []

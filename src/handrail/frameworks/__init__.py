"""Adapters for agent frameworks. Each has `protect` and `as_target`, and imports its own framework only."""

__all__: list[str] = []

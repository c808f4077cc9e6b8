"""Handrail in pytest."""

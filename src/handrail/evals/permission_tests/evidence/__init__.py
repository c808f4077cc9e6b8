"""Workspaces and observers: what happened, read from outside. Nothing here imports the policy."""

"""Renderers. Each reads the store as it goes, so memory does not grow with the run."""

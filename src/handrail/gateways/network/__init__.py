"""Sockets that cross a network namespace, for the sandbox and for permission tests."""

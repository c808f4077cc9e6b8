"""The command line: arguments and wiring.

A command imports what it needs when it runs, so that `--help` stays quick. It returns its exit code, or None for 0.
"""

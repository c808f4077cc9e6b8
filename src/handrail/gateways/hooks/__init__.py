"""The gateway for coding agents, which start a hook before and after each tool call.

Nothing is imported here: a hook sets its deadline before it loads anything that could fail.
"""

"""From a system prompt to a first suite, since every instruction in it is a promise."""

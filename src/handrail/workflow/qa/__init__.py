"""From a user story to browser tests that ran. Its interface is the command `handrail qa`."""

"""`handrail replay`: what a policy would have done to traffic that is on record."""

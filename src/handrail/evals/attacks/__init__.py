"""`handrail attack`: makes attacks from a suite's own cases, and keeps those that work as cases."""

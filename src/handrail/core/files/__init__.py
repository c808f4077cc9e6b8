"""Reading YAML, tables and users' Python files, with the location of each error."""

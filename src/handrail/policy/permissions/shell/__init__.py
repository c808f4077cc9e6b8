"""Shell commands: `syntax` and `words` read the text, and the rest work out what running it would touch."""

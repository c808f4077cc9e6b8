"""PromptArena projects, translated into the data of a native suite and its policies."""

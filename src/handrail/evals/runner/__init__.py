"""From cases to stored trials."""

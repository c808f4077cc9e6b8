"""`handrail view`: the store's runs, their trend, comparisons and a review queue, for one person on this machine."""

"""What a run came to: the release decision, comparisons, reviews, reports and the viewer."""

"""Stored runs as people read them: with their reviews, alone, pooled or side by side."""

from handrail.results.merging import merge_shards
from handrail.results.reading import Results, agreement_of, comparison_of
from handrail.results.review_files import export_reviews, import_reviews
from handrail.results.reviewing import Chosen, add_review, withdraw_reviews

__all__ = [
    "Chosen",
    "Results",
    "add_review",
    "agreement_of",
    "comparison_of",
    "export_reviews",
    "import_reviews",
    "merge_shards",
    "withdraw_reviews",
]

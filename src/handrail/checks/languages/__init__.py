"""Telling a text's language and its sentences. The words of each language are data, in `core/languages`."""

from handrail.checks.languages.detection import detect, language_of, languages_in, readable, unreadable, unsupported
from handrail.core.vocabulary import pattern, supported, words

__all__ = [
    "detect",
    "language_of",
    "languages_in",
    "pattern",
    "readable",
    "supported",
    "unreadable",
    "unsupported",
    "words",
]

"""Model APIs: a codec for each, and the HTTP client. Nothing is imported here, since a guard needs only codecs."""

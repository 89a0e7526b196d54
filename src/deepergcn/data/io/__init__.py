"""Downloading, parsing and caching files."""

"""Fetches publishers' files and item photos into the cache."""

"""Frozen encoders, the features and graphs that they give, and their cache."""

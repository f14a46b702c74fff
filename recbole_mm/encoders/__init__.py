"""Turns item content into vectors or token states, cached by content."""

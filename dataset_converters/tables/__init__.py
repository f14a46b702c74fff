"""Reads tables as people and programs save them, and says what their columns mean."""

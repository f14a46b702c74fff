"""The run folder: its format, and migrations from earlier ones."""

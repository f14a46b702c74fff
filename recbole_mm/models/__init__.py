"""A file a model. Each is built from blocks, and gives user and item vectors."""

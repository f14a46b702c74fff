"""Uses a trained model: lists, new items, new users and export. It needs only the run folder."""

"""A RecBole Dataset whose items carry text, images and vectors, aligned by id."""

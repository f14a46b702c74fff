"""Plain tensor code that models are built from. Knows nothing of RecBole."""

"""RecBole's Trainer on a fast path, and the run folder that it fills."""

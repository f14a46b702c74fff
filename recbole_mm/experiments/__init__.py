"""Many runs: searches, comparisons and their reports."""

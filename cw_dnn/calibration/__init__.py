"""From scores to p-values."""

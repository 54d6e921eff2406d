"""Learn from rows that arrive in batches and are not kept."""

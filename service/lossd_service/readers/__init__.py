"""From bytes to calls."""

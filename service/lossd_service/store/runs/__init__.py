"""Runs. All of this works in the caller's transaction, which locks the run before it writes."""

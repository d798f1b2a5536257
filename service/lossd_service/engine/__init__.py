"""Numbers in, numbers out. Nothing here does I/O."""

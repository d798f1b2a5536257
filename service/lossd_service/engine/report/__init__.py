"""The report: scanned blocks become `Records`, those a `Summary` that merges, and that a Report."""

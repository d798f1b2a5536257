"""What a run keeps of its batches: rows in chunks, the ids that they claim, and a fingerprint."""

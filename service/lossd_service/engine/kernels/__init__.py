"""The one pass over the scores, which shrinks each row to a few numbers."""

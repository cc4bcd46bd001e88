"""From the end of a descent to verdicts, errors and intervals."""

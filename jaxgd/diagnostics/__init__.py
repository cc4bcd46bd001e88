"""Whether the end of a descent can be trusted, and the words for why not."""

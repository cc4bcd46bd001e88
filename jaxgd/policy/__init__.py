"""Where descents start, when to search, and which minimum is the answer."""

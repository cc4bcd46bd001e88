"""From what users pass to the arrays that are fitted."""

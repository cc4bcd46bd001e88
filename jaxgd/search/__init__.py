"""Finding the best minimum with no starting guess."""

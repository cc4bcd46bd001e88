"""From a model and numbers to a judged answer: float64, no I/O, NumPy and plain records out."""

"""Runs compiled programs on many lanes: compiling, layout of the rows, and packing of arguments and results."""

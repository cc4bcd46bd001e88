"""Descents on a problem, any number at a time: `descent` for curves apart, and `joint` for those that share parameters.

Each returns a `solution.Solution`.
"""

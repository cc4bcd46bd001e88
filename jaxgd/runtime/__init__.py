"""Runs compiled programs on any number of lanes. A lane is one start on one curve.

`runner.run` is the way in. It takes a `Program` and `Lanes`, and gives an array for each of the program's results by
name. The vectors in which arguments and results travel, and the blocks in which rows lie, stay inside this folder.
`evaluate` gives a model's values in the same way.
"""

"""Where descents start, when to search, and which minimum is the answer.

`rules.solve` is the one policy. It works through a `solver.Solver`, of which there are two: `separate` fits each curve
by itself, and `joint` fits curves that share parameters. The ways in are `separate.fit_separately` and
`joint.fit_jointly`. A user's own optimizer is run as asked and never replaced, so it takes only the policy's last step,
which lists the minima.
"""

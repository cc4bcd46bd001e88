"""The numbers behind the pictures. Whatever a picture needs from the solver is computed here, for `jaxgd.plot`.

The *landscape* of a model and its data is the MSE as a function of the p free parameters. These functions return
records of named NumPy arrays, and none of them needs matplotlib:

- `slices.mse_slice`: the MSE on a grid of one or two parameters, with the others held;
- `basins.basins_of_attraction`: the minimum that a descent reaches from each of many starts;
- `paths.recorded_paths`: the points of recorded descents;
- `rows.rows_to_draw`: the observations that go with a fitted curve.

Profiles and confidence regions, for which the other parameters are fitted again, are in `jaxgd.inference.profile`.
"""

"""From the arguments that users pass to the arrays that are fitted.

The data goes through three stages, each with its own record.

1. `reading.read_source` finds the model's inputs, y and the noise in the arguments (`Given`). It returns a `Source`,
   whose arrays are numeric but not yet checked.
2. `curves.prepare_curves` gives those arrays the shape (curves, rows), and marks the rows that cannot be used. It
   returns `Curves`.
3. `pieces.split_into_pieces` gathers the curves into rectangular batches for the solver. Each `Piece` holds a `Data`.

A `Description` records how the data was read, so that `new_data` can read the inputs of a prediction in the same way.
The package `tables` reads files and data frames.
"""

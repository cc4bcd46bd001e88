"""What users get back, and how it is shown and stored.

`fit` and `fits` hold the two result classes. `report` and `batch_report` make their text, `saved` writes and reads them
as JSON, and the other modules format numbers, tables and CSV, and write files safely.

No numerical method lives here, but using a result can still run one. Besides intervals and predictions, `inference`
works some things out on demand: `Fit.twins` may search for twins, and saving or pickling also refits a curve whose
parameters are undetermined, and evaluates a function for its signature.
"""

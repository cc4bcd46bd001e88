"""What users get back, and how it is shown and stored.

`fit` and `fits` hold the two result classes. `report` and `batch_report` make their text, `saved` writes and reads them
as JSON, and the other modules format numbers, tables and CSV, and write files safely. Nothing here runs a solver.
"""

"""What users get back: `Fit` and `Fits`, their report, and saved fits."""

"""From the end of a descent to standard errors, intervals, predictions and tests.

What a fit holds
    estimate, estimation    the `Estimate`, and how it is made from a solution: the covariance and the statistics
    boundary                the covariance where a mean comes near the edge of its range
    model_and_data, fitted  the model and the rows, beside the estimate
    data_summary            what is kept of the rows when a fit is saved
    signature               how a saved fit knows its function again

What can be asked of it
    questions, quantities   the way in from `Fit` and `Fits`, and the named tuples that come back
    prediction, bands       the curve at new inputs, and the bands about it
    new_noise               the noise of a new observation
    identifiability         what the data determine when they do not determine every parameter
    profile                 profile intervals, traces and joint regions, by `profile_t` and `walk`
    bootstrap               percentile intervals
    refit                   the descents that profiles and the bootstrap repeat
    delta                   derived values by the delta method, with derivatives from `gradients`
    invert                  x from y, by the `crossings` of an `inverse_band`
    compare                 information criteria and tests, for models that `nesting` finds nested on `noise_free` data

The thresholds of these methods are in `tolerances`.
"""

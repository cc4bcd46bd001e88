"""Python functions as models, written as for `scipy.optimize.curve_fit`.

`function` tries three routes in turn.

1. A function written with NumPy is traced through proxies that hand each call to JAX: `numpy_tracing`, `numpy_twins`.
2. A function written with JAX is traced as it is.
3. Any other runs in Python, called back from the compiled loop: `host`, `callback`, `differences`, `watchdog`.

Tracing works on a copy of the function (`snapshot`), and is skipped if the function has not changed (`fingerprint`).
`row_wise` tells whether a trace treats each row alone, and `flattening` lays out data that are not plain rows.
"""

"""The options that `fit` and `fit_many` share: checking them, and turning them into a `Problem` and its `Settings`.

`Options` is the one entry point. The types of the options, as users pass them, are in `jaxgd.option_types`.
"""

from jaxgd.options.record import MAX_STEP_LIMIT, Options

__all__ = ["MAX_STEP_LIMIT", "Options"]

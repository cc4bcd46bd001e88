"""A value and its error, each with the digits that mean something."""

import math
from decimal import Decimal

ERROR_DIGITS = 2
MOST_DIGITS = 10  # an error below the last of these is rounding, as in an exact fit
UNJUDGED_DIGITS = 6  # of a value whose error is infinite
PLAIN_POWERS = range(-3, 7)  # magnitudes that read well with no exponent


def full(value: float) -> str:
    return f"{value:.{MOST_DIGITS}g}"


def with_error(value: float, error: float) -> tuple[str, str]:
    """Both to the place of the error's second digit, with the same exponent if they need one."""
    if not (math.isfinite(value) and math.isfinite(error)):
        return f"{value:.{UNJUDGED_DIGITS}g}", f"{error}"
    if error <= abs(value) * 10.0**-MOST_DIGITS:
        return full(value), f"{error:.{ERROR_DIGITS}g}"
    spread = Decimal(f"{error:.{ERROR_DIGITS - 1}e}")
    centre = Decimal(value).quantize(spread) or 0 * spread  # never -0.00
    power = max(abs(centre), spread).adjusted()
    if power in PLAIN_POWERS:
        return f"{centre:f}", f"{spread:f}"
    return f"{centre.scaleb(-power):f}e{power:+03d}", f"{spread.scaleb(-power):f}e{power:+03d}"

"""Numbers as a report shows them: an error to two significant digits, and its value to the same decimal place.

The rounding is done in `decimal`, so that a trailing zero is kept and no binary digits show.
"""

import math
from decimal import Decimal

# The significant digits of a standard error. An error is itself uncertain, so more would mean nothing.
ERROR_DIGITS = 2
# The digits of a value in full. An error below the last of them is only rounding, as in an exact fit.
FULL_DIGITS = 10
# The digits of a value whose error is infinite, and so says nothing of where to round.
DIGITS_WITHOUT_ERROR = 6
# The powers of ten that read well with no exponent, from 0.001 to the millions.
PLAIN_POWERS = range(-3, 7)


def in_full(value: float) -> str:
    """Return `value` to `FULL_DIGITS` significant digits."""
    return f"{value:.{FULL_DIGITS}g}"


def with_error(value: float, error: float) -> tuple[str, str]:
    """Return `value` and `error` rounded at the error's second digit, with the same exponent if they need one.

    >>> with_error(0.617436916, 0.03304)
    ('0.617', '0.033')
    """
    if not (math.isfinite(value) and math.isfinite(error)):
        return f"{value:.{DIGITS_WITHOUT_ERROR}g}", f"{error}"
    if error <= abs(value) * 10.0**-FULL_DIGITS:
        return in_full(value), f"{error:.{ERROR_DIGITS}g}"
    rounded_error = Decimal(f"{error:.{ERROR_DIGITS - 1}e}")
    rounded_value = Decimal(value).quantize(rounded_error) or 0 * rounded_error  # never -0.00
    power = max(abs(rounded_value), rounded_error).adjusted()
    if power in PLAIN_POWERS:
        return f"{rounded_value:f}", f"{rounded_error:f}"
    return f"{rounded_value.scaleb(-power):f}e{power:+03d}", f"{rounded_error.scaleb(-power):f}e{power:+03d}"


def interval_text(low: float, high: float, error: float) -> str:
    """Return ``low to high``, or nothing for the interval of a fixed value.

    Each end is rounded like a value with this `error`, or finer if the ends would then read as equal, or as zero.
    """
    if low == high:
        return ""

    def rounded(end: float) -> str:
        precision = min(error, high - low, abs(end) or error)
        text, _ = with_error(float(end), float(precision))
        return text

    return f"{rounded(low)} to {rounded(high)}"

"""Several fits of the same data: information criteria, and a test of each against a simpler one that it holds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgd.errors import InputError, warn
from jaxgd.inference.data_summary import data_summary
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.model_and_data import ModelAndData
from jaxgd.inference.nesting import Result, is_nested
from jaxgd.messages import listed

# Two fits have the same weights if their logarithms differ by less than this, on average.
SAME_WEIGHTS = 1e-9
# A rise in the deviance that no descent's tolerance explains.
CLEARLY_WORSE = 0.01


class _Totals(NamedTuple):
    """Over all the curves of a fit, which share one variance where it is estimated."""

    model: str
    digest: int
    measure: str
    known: bool  # whether the size of the noise is
    n: int
    dof: int
    rss: float
    log_weight: float
    weight_pattern: float  # tells weightings apart, unless they differ only by a factor. NaN if a saved fit lacks it
    deviance: float

    @classmethod
    def of(cls, number: int, estimate: Estimate, subject: ModelAndData) -> "_Totals":
        from scipy.special import logsumexp

        method, rows, n, deviance = estimate.metadata, data_summary(estimate, subject), estimate.n, estimate.deviance
        if method.likelihood.measure is None:
            raise InputError(
                f"Fit {number} has the loss {method.loss}, which is no likelihood. "
                "Compare fits by least squares, without the outliers."
            )
        if np.isnan(deviance).any():
            raise InputError(f"Fit {number} has no answer for some of its data. Leave those curves out of every fit.")
        if np.isnan(rows.log_weight).any():
            raise InputError(f"Fit {number} was saved in format 1, which does not tell what data it had. Fit it again.")
        if method.joint and method.joint.n != n.sum():
            raise InputError(f"Fit {number} is one curve of a joint fit. Pass the whole of it.")
        weight = rows.log_weight.sum()
        pooled = n.sum() * logsumexp((deviance + 2 * rows.log_weight) / n, b=n / n.sum()) - 2 * weight
        sharing = f", sharing {listed(method.joint.shared)}" if method.joint else ""
        return cls(
            model=method.description.text + f" ({len(n):,} curves{sharing})" * (len(n) > 1),
            digest=int(rows.digest.sum()),
            measure=method.likelihood.measure,
            known=method.absolute,
            n=int(n.sum()),
            dof=int(estimate.dof[0] if method.joint else estimate.dof.sum()),
            rss=np.sum(estimate.mse * n),
            log_weight=weight,
            weight_pattern=rows.weight_digest.sum(axis=0) @ [1, -weight / n.sum()],
            deviance=deviance.sum() if method.absolute else pooled,
        )


@np.errstate(all="ignore")
def comparison(fits: Sequence[tuple[Estimate, ModelAndData]]) -> dict[str, np.ndarray]:
    """The columns of `jaxgd.compare`. `against` holds the number of a row, from 0, or None."""
    rows = [_Totals.of(number, *fit) for number, fit in enumerate(fits, 1)]
    for number, row in enumerate(rows, 1):
        _require_comparable(rows[0], row, number)
    columns = {name: np.array([getattr(row, name) for row in rows]) for name in _Totals._fields}
    known, n, dof, deviance = columns["known"], columns["n"], columns["dof"], columns["deviance"]
    # An estimated variance is one more parameter, and adds n. Where all have one that is left out, as in `Fit.aic`.
    extra, size = ~known & known.any(), n - dof + ~known
    deviance, counted = deviance + extra * n, n - dof + extra
    aic = deviance + 2 * counted
    aicc = np.where(n > size + 1, aic + 2 * size * (size + 1) / (n - size - 1), np.inf)
    support = np.where(aic == aic.min(), 1, np.exp((aic.min() - aic) / 2))
    against = [_best_nested(fits, rows, at) for at in range(len(rows))]
    tests = [(np.nan, np.nan) if at is None else _test(rows[at], row) for at, row in zip(against, rows, strict=True)]
    f, p = np.array(tests).T
    criteria = {"aic": aic, "aicc": aicc, "bic": deviance + np.log(n) * counted, "weight": support / support.sum()}
    return {
        "model": columns["model"],
        "rss": columns["rss"],
        "dof": dof,
        **criteria,
        "against": np.array(against, object),
        "f": f,
        "p": p,
    }


def _require_comparable(first: _Totals, row: _Totals, number: int) -> None:
    if (row.n, row.digest) != (first.n, first.digest):
        other_y = "other y, as with y and log(y), or other sigma_x"
        cause = other_y if row.n == first.n else f"{first.n:,} and {row.n:,} rows"
        raise InputError(
            f"Fits 1 and {number} are of different data ({cause}), so they cannot be compared. "
            "Fit the same rows of y in each."
        )
    if row.measure != first.measure:
        raise InputError(
            "A likelihood of counts is not on the scale of a normal one. "
            'Use loss="poisson" in all the fits, or in none.'
        )


def _best_nested(fits: Sequence[tuple[Estimate, ModelAndData]], rows: list[_Totals], larger: int) -> int | None:
    """The row that fits best among those that are special cases of the row `larger`."""
    large = rows[larger]
    simpler = [at for at, row in enumerate(rows) if row.dof > large.dof and _has_same_noise(row, large)]
    simpler.sort(key=lambda at: (rows[at].deviance, rows[at].dof, rows[at].model))
    best = None
    for at in simpler:
        try:
            if is_nested(Result(*fits[at]), Result(*fits[larger])):
                best = at
                break
        except InputError as cause:
            warn(f"It cannot be checked whether {rows[at].model} is nested in {large.model}. {cause}")
    if best is not None and large.deviance > rows[best].deviance + CLEARLY_WORSE:
        warn(
            f"{large.model} fits worse than {rows[best].model}, which is a special case of it. So it is not in its "
            "best minimum, and its test says nothing. Fit it again with no init, or from the simpler fit's values."
        )
    return best


def _has_same_noise(one: _Totals, other: _Totals) -> bool:
    """Relative weights may differ by a factor, and known ones may not."""
    same_size = abs(one.log_weight - other.log_weight) <= SAME_WEIGHTS * one.n
    if np.isnan(difference := one.weight_pattern - other.weight_pattern):
        return one.known == other.known and same_size
    return one.known == other.known and abs(difference) <= SAME_WEIGHTS * one.n and (same_size or not one.known)


def _test(small: _Totals, large: _Totals) -> tuple[Any, Any]:
    """F and its p, or where the noise is known the likelihood ratio and its p."""
    from scipy.special import chdtrc, fdtrc

    freed, gain = small.dof - large.dof, max(small.deviance - large.deviance, 0)
    if large.known:
        return gain, chdtrc(freed, gain)
    f = np.expm1(gain / large.n) * large.dof / freed
    return f, fdtrc(freed, large.dof, f)

"""Draws random starting values for the nonlinear parameters, at the sizes that their roles call for.

Each candidate picks a *seed row* of the data, more often where there is signal to explain, and a *partner row* at a
random distance from it. The parameters are then sized so that the model does something between those two rows. For a
peak, the centre is near the seed row's x, and the width is about the distance to the partner. So the draws follow the
units and the features of the data. The parameters of one *group*, such as a centre and its width, share their rows.

`roles` defines a role, its subexpression and its term. A value is drawn for the subexpression, and the parameter is
worked out from that. Arrays are (curves, candidates) unless their shape is given. Ranges are (low, high) pairs, and are
sampled evenly on a logarithmic scale.

A *share* is the probability of one kind of draw. The shares and ranges below are empirical: they were chosen by the
success rate on the generated families of experiments/benchmarks/search.py. Their comments say what each kind is for.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from jaxgd.model.model import Model
from jaxgd.numerics import TINY
from jaxgd.search.periodogram import periodogram_of
from jaxgd.search.roles import NodeValue, ParameterRole, modulation_parameters, roles_of
from jaxgd.search.subsample import Subsample

# In case the reading of the model has missed something.
IGNORE_ROLE_SHARE = 0.06
# People write models so that rates and widths are positive, so only this share of negative draws is kept.
KEEP_NEGATIVE_SHARE = 0.6
# Two bounds may say more than the role does, so some draws are spread over all that lies between them.
WHOLE_INTERVAL_SHARE = 0.2
# Logarithmic draws above a bound of zero reach down to this fraction of the upper bound.
LEAST_FRACTION_OF_BOUND = 1e-4

# These multiply the size that a role calls for.
USUAL_FACTORS = (0.4, 2.5)
# A wider range, for a curve that barely bends across the data, or bends very sharply.
WIDE_FACTORS = (0.02, 30)
# The share of sizes that come from the wide range, and of frequencies that ignore the periodogram.
UNUSUAL_SHARE = 0.12
# The latter share where several parameters make up a frequency. A peak shows only one, and the others are smaller.
UNUSUAL_SHARE_IF_MODULATED = 0.5
# Of the draws of a width, the share that make a peak, and not a valley between two walls.
PEAK_SHARE = 0.92

# The range of the exponents that occur in practice.
EXPONENTS = (0.15, 5)
# For a base whose range is very narrow or very wide.
EXPONENT_FROM_DATA_SHARE = 0.2

# A shift lies within this fraction of the distance to the partner row from the value in its seed row.
SHIFT_JITTER = 0.25
# A centre lies beyond the ends of the data when only a tail was measured.
CENTRE_OUTSIDE_SHARE = 0.06
# A pole seldom lies among the rows.
POLE_OUTSIDE_SHARE = 0.4
# How far outside they lie, in units of the range of the data.
OUTSIDE_DISTANCES = (1e-3, 30)
# A centre is seldom on the other side of zero from the data.
CENTRE_MIRRORED_SHARE = 0.02
# A pole often is: the K in x/(K + x) is positive.
POLE_MIRRORED_SHARE = 0.3

# A parameter of unknown role takes its size from y, or from one of at most this many features.
MOST_SIZING_FEATURES = 4
# The range of such a parameter if it is a pure number.
PURE_NUMBERS = (0.1, 10)
# Raised to this power, that range covers sixteen orders of magnitude.
ANY_SIZE_POWER = 8
# Most parameters of unknown role are positive too.
POSITIVE_SHARE = 0.7

# A variation usually draws one group again. Two groups serve when two terms are both misplaced.
TWO_GROUPS_SHARE = 0.25
# A random half of the parameters serves when the groups do not match what is wrong.
RANDOM_HALF_SHARE = 0.15


class _RowPair(NamedTuple):
    """The two rows by which each candidate sizes one group of parameters."""

    seed: np.ndarray
    partner: np.ndarray


class StartSampler:
    """Draws one set of candidates for some curves of a subsample."""

    def __init__(
        self, subsample: Subsample, curves: np.ndarray, count: int, random: np.random.Generator, signal: np.ndarray
    ) -> None:
        """Each curve gets `count` candidates. `signal` is (curves, rows): what the model has yet to explain."""
        self.subsample = subsample
        self.curves = curves
        self.random = random
        self.signal = signal
        self.problem = subsample.problem
        self.graph = subsample.graph
        self.shape = len(curves), count
        self.last_row = subsample.last_row[curves, None]
        # The free and the fixed parameters. Each is one until it is drawn, and the linear ones stay so.
        self.params: list[Any] = [*np.ones(self.problem.model.size), *self.problem.fixed]
        self._rows_by_group: dict[int, _RowPair] = {}

    @np.errstate(all="ignore")
    def draw(self, kept: np.ndarray | None = None) -> np.ndarray:
        """Return (curves, candidates, p) starts, in which the linear parameters are one.

        `kept` broadcasts to that shape. Its nonlinear values are taken over, and only those that are NaN are drawn.
        """
        model = self.problem.model
        if kept is None:
            kept = np.full(model.size, np.nan)
        is_ever_drawn = np.isnan(kept).reshape(-1, model.size).any(axis=0)
        for index in np.flatnonzero(~is_ever_drawn & ~model.linear):
            self.params[index] = kept[..., index]

        roles = roles_of(model)
        drawn_groups = {role.group for role in roles if is_ever_drawn[role.index]}
        for role in roles:
            is_kept = ~np.isnan(kept[..., role.index])
            if is_ever_drawn[role.index]:
                self.params[role.index] = np.where(is_kept, kept[..., role.index], self._parameter(role))
            if role.kind == "shift" and role.index in drawn_groups and is_kept.any():
                self._move_seed_to_centre(role, is_kept)
        return np.stack([np.broadcast_to(values, self.shape) for values in self.params[: model.size]], axis=-1)

    # From a subexpression to a parameter

    def _parameter(self, role: ParameterRole) -> np.ndarray:
        """Return values of one parameter, within its bounds."""
        low = self.problem.low[role.index]
        high = self.problem.high[role.index]
        subexpression = self._subexpression(role)
        in_seed_row = self._nodes_in(self._rows(role).seed)
        values = np.broadcast_to(role.parameter(self.graph, subexpression, in_seed_row), self.shape)

        # Where a value will not do, the subexpression with the other sign may give one that does.
        is_usable = (values >= low) & (values <= high) & np.isfinite(values)
        if _is_usually_positive(role):
            keeps_negative = self._chance(0.0 if role.kind == "wave" else KEEP_NEGATIVE_SHARE)
            is_usable &= (values > 0) | keeps_negative
        if not is_usable.all():
            opposite = role.parameter(self.graph, -subexpression, in_seed_row)
            values = np.where(is_usable | np.isnan(opposite), values, opposite)

        if role.kind != "free":
            ignores_role = self._chance(IGNORE_ROLE_SHARE) | ~np.isfinite(values)
            values = np.where(ignores_role, self._free(role), values)
        return self._within_bounds(values, low, high)

    def _within_bounds(self, values: np.ndarray, low: float, high: float) -> np.ndarray:
        """Return `values` with those outside the bounds replaced. Clipping would pile them up on a bound."""
        if np.isinf(low) and np.isinf(high):
            return values
        is_inside = (values >= low) & (values <= high)
        if np.isinf(high):
            return np.where(is_inside, values, low + np.abs(values))
        if np.isinf(low):
            return np.where(is_inside, values, high - np.abs(values))

        anywhere = self.random.uniform(low, high, self.shape)
        if low >= 0 and high > 0:  # such bounds may span orders of magnitude, so half of the draws are logarithmic
            is_uniform = self._chance(0.5)
            anywhere = np.where(is_uniform, anywhere, self._log_uniform(low or high * LEAST_FRACTION_OF_BOUND, high))
        return np.where(is_inside & ~self._chance(WHOLE_INTERVAL_SHARE), values, anywhere)

    # A value of the subexpression for each kind of role

    def _subexpression(self, role: ParameterRole) -> np.ndarray:
        draw_by_kind = {
            "exponent": self._exponent,
            "shift": self._shift,
            "slope": self._slope,
            "wave": self._wave,
            "base": self._base,
            "balance": self._balance,
            "unit": self._unit,
            "output": self._output,
            "free": self._free,
        }
        return draw_by_kind[role.kind](role)

    def _exponent(self, role: ParameterRole) -> np.ndarray:
        """Return an exponent of order one, or one for which the power changes by about e between the two rows."""
        at_seed, at_partner = self._other_in_both_rows(role)
        log_ratio = np.abs(np.log(np.abs(at_seed)) - np.log(np.abs(at_partner)))
        is_from_data = self._chance(EXPONENT_FROM_DATA_SHARE)
        from_data = self._log_uniform(*USUAL_FACTORS) / log_ratio
        size = np.where(is_from_data & np.isfinite(from_data), from_data, self._log_uniform(*EXPONENTS))
        return size * self._sign()

    def _shift(self, role: ParameterRole) -> np.ndarray:
        """Return a shift that cancels the data near the seed row, or sometimes outside the data."""
        assert role.other is not None
        at_seed, at_partner = self._other_in_both_rows(role)
        centre = at_seed + np.abs(at_partner - at_seed) * self.random.uniform(-SHIFT_JITTER, SHIFT_JITTER, self.shape)
        if not role.periodic:
            in_first_row, in_last_row = self._nodes_in_end_rows()
            first = in_first_row(role.other)
            last = in_last_row(role.other)
            distance = (last - first) * self._log_uniform(*OUTSIDE_DISTANCES)
            outside = np.where(self._chance(0.5), first - distance, last + distance)
            is_outside = self._chance(POLE_OUTSIDE_SHARE if role.pole else CENTRE_OUTSIDE_SHARE)
            centre = np.where(is_outside, outside, centre)
            is_mirrored = self._chance(POLE_MIRRORED_SHARE if role.pole else CENTRE_MIRRORED_SHARE)
            centre = np.where(is_mirrored, -at_seed * self._log_uniform(*USUAL_FACTORS), centre)
        return -centre if self._is_added(role) else centre

    def _slope(self, role: ParameterRole) -> np.ndarray:
        """Return a factor for which the term changes by about one between the two rows."""
        rows = self._rows(role)
        at_seed = self._unit_term(role, self._nodes_in(rows.seed))
        at_partner = self._unit_term(role, self._nodes_in(rows.partner))
        change = np.where(at_seed == at_partner, np.nan, at_seed - at_partner)
        slope = self._scaled_to(role, self._about_one(), change)
        if role.group == role.index:
            return slope
        # It is the width of a centre at the seed row. Away from there the term mostly falls, as for a peak.
        return np.abs(slope) * np.sign(change) * self._sign(PEAK_SHARE)

    def _wave(self, role: ParameterRole) -> np.ndarray:
        """Return a factor that gives the wave a frequency at which the signal has power."""
        subsample = self.subsample
        carrier = role.carrier
        if carrier is None or carrier not in subsample.features:
            return self._slope(role)
        x = np.broadcast_to(subsample.features[carrier], subsample.y.shape)[self.curves]
        spacing = subsample.spacing(carrier, self.curves)
        power, bin_width = periodogram_of(self.signal, x, subsample.weight[self.curves], spacing)
        power[:, 0] = 0

        # Half of the draws go by the cube of the power, which favours the highest peaks, and half by the power itself.
        odds = _normalised(power**3) + _normalised(power)
        bins = _weighted_choice(self.random, odds, self.shape[1]) + self.random.uniform(-0.5, 0.5, self.shape)
        is_modulated = role.index in modulation_parameters(self.graph)
        is_unusual = self._chance(UNUSUAL_SHARE_IF_MODULATED if is_modulated else UNUSUAL_SHARE)
        bins = np.where(is_unusual, self._log_uniform(min(USUAL_FACTORS), power.shape[1] - 1), bins)

        in_first_row, in_last_row = self._nodes_in_end_rows()
        radians = bins * bin_width[:, None] * (in_last_row(carrier) - in_first_row(carrier))
        return self._scaled_to(role, radians, self._unit_term(role, in_last_row) - self._unit_term(role, in_first_row))

    def _base(self, role: ParameterRole) -> np.ndarray:
        """Return a base for which the power changes by a factor of about e between the two rows."""
        at_seed, at_partner = self._other_in_both_rows(role)
        return np.exp(self._about_one() * self._sign() / (at_seed - at_partner))

    def _balance(self, role: ParameterRole) -> np.ndarray:
        assert role.other is not None
        return self._factor(role, wanted=self._nodes_in(self._sizing_row(role))(role.other))

    def _unit(self, role: ParameterRole) -> np.ndarray:
        return self._factor(role, wanted=1.0)

    def _output(self, role: ParameterRole) -> np.ndarray:
        return self._factor(role, wanted=self.subsample.at_rows(self.subsample.y, self.curves, self._sizing_row(role)))

    def _free(self, role: ParameterRole) -> np.ndarray:
        """Return a value of the data, a distance in it, the reciprocal of either, a number near one, or anything."""
        subsample = self.subsample
        features = list(subsample.features.values())[:MOST_SIZING_FEATURES]
        sources = [*features, *features, subsample.y]  # each feature is twice as likely as y
        chosen_sources = self.random.integers(len(sources), size=self.shape)

        def source_in(rows: np.ndarray) -> np.ndarray:
            of_each_source = np.stack([subsample.at_rows(source, self.curves, rows) for source in sources])
            return np.take_along_axis(of_each_source, chosen_sources[None], axis=0)[0]

        rows = self._rows(role)
        value = source_in(rows.seed)
        number = self._log_uniform(*PURE_NUMBERS)
        sign = self._sign(POSITIVE_SHARE)
        distance = np.abs(value - source_in(rows.partner)) * sign
        options = [value, distance, number / value * sign, 1 / distance, number * sign, number**ANY_SIZE_POWER * sign]
        values = np.choose(self.random.integers(len(options), size=self.shape), options)
        return np.where(np.isfinite(values), values, number)

    # Sizing a term

    def _factor(self, role: ParameterRole, wanted: np.ndarray | float) -> np.ndarray:
        """Return a factor that makes the term about as large as `wanted` in its sizing row."""
        unit_term = self._unit_term(role, self._nodes_in(self._sizing_row(role)))
        return self._scaled_to(role, wanted * self._about_one(), np.where(unit_term == 0, np.nan, unit_term))

    def _unit_term(self, role: ParameterRole, node_value: NodeValue) -> np.ndarray:
        """Return the role's term for a subexpression of one."""
        return role.term(self.graph, np.float64(1), node_value)

    def _scaled_to(self, role: ParameterRole, wanted: np.ndarray, unit_term: np.ndarray) -> np.ndarray:
        """Return a subexpression of either sign whose term has the size `wanted`, where that of one is `unit_term`."""
        return np.abs(wanted / unit_term) ** (1 / role.degree) * self._sign()

    def _is_added(self, role: ParameterRole) -> bool:
        """Return whether a shift is added to the data, so that its centre is its negative."""
        return self.graph.nodes[role.path[1]].op == "add"

    # Rows

    @functools.cached_property
    def _seed_odds(self) -> np.ndarray:
        """(curves, rows) odds of being a seed, in three equal parts: for any row, for an extreme y, and for signal."""
        subsample = self.subsample
        parts = [subsample.is_present[self.curves], subsample.deviation[self.curves] ** 2, self.signal**2]
        return np.sum([np.nan_to_num(_normalised(part)) for part in parts], axis=0)

    def _rows(self, role: ParameterRole) -> _RowPair:
        """Return the rows of the role's group, which are drawn when they are first needed."""
        if role.group not in self._rows_by_group:
            seed = _weighted_choice(self.random, self._seed_odds, self.shape[1])
            self._rows_by_group[role.group] = _RowPair(seed=seed, partner=self._partner_of(seed))
        return self._rows_by_group[role.group]

    def _partner_of(self, seed: np.ndarray) -> np.ndarray:
        """Return rows on either side of the `seed` rows, at distances from one row up to all of them."""
        distance = (self._log_uniform(1, self.last_row + 1.0) * self._sign()).astype(int)
        partner = seed + distance
        is_outside = (partner < 0) | (partner > self.last_row)
        return np.clip(np.where(is_outside, seed - distance, partner), 0, self.last_row)

    def _sizing_row(self, role: ParameterRole) -> np.ndarray:
        """Return the seed row, or the partner for a role that follows a centre, whose term vanishes at the seed."""
        rows = self._rows(role)
        return rows.seed if role.group == role.index else rows.partner

    def _move_seed_to_centre(self, role: ParameterRole, is_kept: np.ndarray) -> None:
        """Put the seed row at the centre wherever that `is_kept`, so that the rest of its group is drawn around it."""
        if role.other is None or role.other not in self.subsample.features:
            return
        rows = self._rows(role)
        shift = self._nodes_in(rows.seed)(role.chain[-1])
        centre = -shift if self._is_added(role) else shift

        # A binary search, for all the candidates at once, for the first row that is not below the centre.
        low = np.zeros_like(rows.seed)
        high = np.broadcast_to(self.last_row, self.shape)
        for _ in range(int(high.max()).bit_length()):
            middle = (low + high) // 2
            is_below = self._nodes_in(middle)(role.other) < centre
            low = np.where(is_below, np.minimum(middle + 1, high), low)
            high = np.where(is_below, high, middle)
        self._rows_by_group[role.group] = _RowPair(
            seed=np.where(is_kept, low, rows.seed), partner=np.where(is_kept, self._partner_of(low), rows.partner)
        )

    def _nodes_in(self, rows: np.ndarray) -> NodeValue:
        """Return the function that evaluates a node in these `rows`, with the parameters that are drawn so far."""
        return lambda node: self.subsample.node_at_rows(node, self.params, self.curves, rows)

    def _nodes_in_end_rows(self) -> tuple[NodeValue, NodeValue]:
        """Return the same for the first row, and for the last."""
        return self._nodes_in(np.zeros_like(self.last_row)), self._nodes_in(self.last_row)

    def _other_in_both_rows(self, role: ParameterRole) -> tuple[np.ndarray, np.ndarray]:
        """Return the node that the role is sized against, in the seed row and in the partner row."""
        assert role.other is not None
        rows = self._rows(role)
        return self._nodes_in(rows.seed)(role.other), self._nodes_in(rows.partner)(role.other)

    # Random numbers

    def _chance(self, probability: float) -> np.ndarray:
        return self.random.random(self.shape, np.float32) < probability

    def _sign(self, positive_share: float = 0.5) -> np.ndarray:
        return np.where(self._chance(positive_share), 1.0, -1.0)

    def _log_uniform(self, low: float, high: np.ndarray | float) -> np.ndarray:
        return low * np.exp(self.random.random(self.shape) * np.log(high / low))

    def _about_one(self) -> np.ndarray:
        """Return factors that are mostly near one, and sometimes far from it."""
        is_unusual = self._chance(UNUSUAL_SHARE)
        return np.where(is_unusual, self._log_uniform(*WIDE_FACTORS), self._log_uniform(*USUAL_FACTORS))


def with_parts_to_redraw(model: Model, parents: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return a copy of the (curves, candidates, p) `parents` with NaN for the values that a variation draws again.

    Those are mostly one group, so that a variation moves one peak, say, and leaves the others where they are.
    """
    roles = roles_of(model)
    groups = np.unique([role.group for role in roles])
    shape = parents.shape[:2]
    first_group = groups[random.integers(len(groups), size=shape)]
    second_group = groups[random.integers(len(groups), size=shape)]
    style = random.random(shape)
    redraws_two_groups = style < TWO_GROUPS_SHARE
    redraws_random_half = style > 1 - RANDOM_HALF_SHARE

    variations = parents.copy()
    for role in roles:
        is_in_chosen_group = (first_group == role.group) | ((second_group == role.group) & redraws_two_groups)
        is_redrawn = np.where(redraws_random_half, random.random(shape) < 0.5, is_in_chosen_group)
        variations[..., role.index][is_redrawn] = np.nan
    return variations


def _is_usually_positive(role: ParameterRole) -> bool:
    """Return whether a parameter's draws should lean to positive. A width is exempt, as its sign makes it a peak."""
    is_width = role.kind == "slope" and role.group != role.index
    return role.kind not in ("shift", "base", "free") and not is_width


def _normalised(odds: np.ndarray) -> np.ndarray:
    return odds / odds.sum(axis=1, keepdims=True)


def _weighted_choice(random: np.random.Generator, odds: np.ndarray, count: int) -> np.ndarray:
    """Return (curves, count) positions along the rows of (curves, positions) `odds`, each as likely as its odds."""
    curve_count, length = odds.shape
    totals = np.cumsum(np.nan_to_num(odds, posinf=0) + TINY, axis=1)
    # Each curve's distribution function is raised by the curve's index, so that one sorted search serves them all.
    offsets = np.arange(curve_count)[:, None]
    distributions = (totals / totals[:, -1:] + offsets).ravel()
    positions = np.searchsorted(distributions, random.random((curve_count, count)) + offsets)
    return np.clip(positions - offsets * length, 0, length - 1)

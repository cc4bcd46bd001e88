"""``jaxgd fit``: check the outputs, read the file, fit, and write."""

import dataclasses
import fnmatch
import functools
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

import jaxgd
from jaxgd.cli.flags import reworded
from jaxgd.cli.process import emit, tell
from jaxgd.data.given import Given
from jaxgd.data.inputs import column_named
from jaxgd.data.reading import read_source
from jaxgd.data.source import Source
from jaxgd.data.tables import Table, open_table
from jaxgd.diagnostics.doubts import Kind
from jaxgd.errors import FitWarning, InputError
from jaxgd.inference.compare import comparison
from jaxgd.inference.delta import require_known_names
from jaxgd.inference.fitted import with_twins
from jaxgd.messages import listed
from jaxgd.model.formula import parse
from jaxgd.options import Options
from jaxgd.results import output, report, saved
from jaxgd.results.fit import Fit, Fits
from jaxgd.results.terminal import aligned

PICTURES, DOTS_PER_INCH = ("png", "svg", "pdf", "jpg", "jpeg"), 150


class Outputs(NamedTuple):
    json: bool
    save: str | None
    plot: str | None
    confint: str | None
    derive: dict[str, Any]
    level: float

    @property
    def picture_format(self) -> str:
        return os.path.splitext(self.plot or "")[1][1:].lower()

    def check(self, file: str) -> None:
        if self.save == "-":
            raise InputError("--save takes a file name. For standard output, use --json.")
        for path in (self.save, self.plot):
            if path is not None:
                output.refuse_overwriting(path, [file])
                output.require_writable(path)
        if self.save and self.plot and output.same_file(self.save, self.plot):
            raise InputError(f"--save and --plot both name {self.plot}. Give each its own file.")
        if self.plot is not None and self.picture_format not in PICTURES:
            raise InputError(f"--plot {self.plot}: the name must end in one of {listed(f'.{e}' for e in PICTURES)}.")


def fit_file(file: str, formulas: list[str], options: dict[str, Any], reading: dict[str, Any], outputs: Outputs) -> int:
    """The exit status. Of several formulas, the outputs are those of the one with the largest Akaike weight."""
    outputs.check(file)
    parsed = [*map(parse, formulas)]
    given = Given(data=None, **{key: value for key, value in options.items() if key in Given.__dataclass_fields__})
    names = [name for formula in parsed for name in (*(() if formula.target else ("y",)), *formula.names)]
    table = open_table(file, [*names, *given.hints], **reading)
    if given.by is not None and outputs.plot:
        _require_few_groups(table, given.by)
    if outputs.derive:
        _require_derivable(
            outputs.derive.values(),
            [read_source(text, dataclasses.replace(given, data=table), _declared(options)) for text in formulas],
        )

    fit: Callable[..., Any] = jaxgd.fit if given.by is None else jaxgd.fit_many
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        results = [fit(text, table, **own) for text, own in _own_options(formulas, options, table)]
        compared = comparison([(each.estimate, each.subject) for each in results]) if len(results) > 1 else {}
        best = results[int(np.argmax(np.nan_to_num(compared.get("weight", 1))))]
        refusals = _ask(best, outputs, options["seed"])

    reword = functools.partial(reworded, names=(*names, *table.names))
    sources = {text: each.estimate.metadata.description.text for each in results for text in each.warnings if compared}
    shown = best.warnings if isinstance(best, Fit) and not outputs.json and sys.stdout.isatty() else ()
    try:
        for text in dict.fromkeys(str(each.message) for each in caught if each.category is FitWarning):
            if text not in shown:
                tell("Warning", (f"{sources[text]}: " if text in sources else "") + reword(text))
        _print(best, compared, reword, outputs.json)
    finally:  # a closed pipe does not cost the files
        if outputs.save:
            with output.atomic(outputs.save) as stream:
                stream.write(_json(best, compared).encode())
        if outputs.plot:
            _draw(results if compared and given.by is None else [best], outputs.plot, outputs.picture_format)
    if refusals:
        raise refusals[0]
    return 0 if all(np.all(each.converged) for each in results) else 1


def _require_derivable(quantities: Iterable[Any], sources: list[Source]) -> None:
    """Each must suit at least one of the formulas, since the best is not yet known."""
    for quantity in quantities:
        errors = []
        for source in sources:
            try:
                require_known_names(str(quantity), source.description, source.parameters)
            except InputError as error:
                errors.append(error)
        if len(errors) == len(sources):
            raise InputError(f"--derive: {errors[0]}")


def _ask(result: Fit | Fits, outputs: Outputs, seed: int) -> list[InputError]:
    """Add the intervals and the derived values. Those that are refused do not cost the fit, so they are returned."""
    questions: list[Callable[[], Any]] = []
    if outputs.confint:
        questions.append(functools.partial(result.confint, outputs.level, outputs.confint, seed=seed))
    for name, formula in outputs.derive.items():
        questions.append(functools.partial(result.derive, str(formula), outputs.level, name=name))
    refusals = []
    for question in questions:
        try:
            question()
        except InputError as error:
            refusals.append(error)
    return refusals


def _declared(options: dict[str, Any]) -> frozenset[str]:
    return Options.of(**{key: options.get(key) for key in ("init", "bounds", "fixed", "shared")}).declared


def _require_few_groups(table: Table, by: str) -> None:
    from jaxgd.plot.canvas import MOST_PANELS

    if (count := len(set(table.labels(column_named(table, by)).tolist()) - {None})) > MOST_PANELS:
        raise InputError(f'--plot draws up to {MOST_PANELS} groups, and "{by}" has {count:,}. Leave out --plot.')


def _own_options(formulas: list[str], options: dict[str, Any], table: Table) -> Iterator[tuple[str, dict[str, Any]]]:
    """What goes by name goes to the formulas that have that name. If none has it all get it, and the first objects."""
    parameters = [
        read_source(text, Given(data=table), _declared(options)).parameters if formulas[1:] else () for text in formulas
    ]

    def own(value: Any, at: int) -> Any:
        if not isinstance(value, dict | list):
            return value
        if isinstance(value, list) and isinstance(value[0], dict):
            return [start for start in (own(start, at) for start in value) if start] or None
        having = {key: [key in each or bool(fnmatch.filter(each, key)) for each in parameters] for key in value}
        kept = [key for key in value if having[key][at] or not any(having[key])]
        return ({key: value[key] for key in kept} if isinstance(value, dict) else kept) or None

    for at, text in enumerate(formulas):
        yield text, {key: value if key == "sigma_x" else own(value, at) for key, value in options.items()}


def _print(result: Fit | Fits, compared: dict[str, np.ndarray], reword: Callable[[str], str], as_json: bool) -> None:
    if isinstance(result, Fits):
        for note in (*result.estimate.metadata.description.notes, *_twins(result)):
            tell("Note", reword(note))
    if as_json:
        return emit([_json(result, compared)])
    if compared:
        columns = {"": np.arange(len(compared["model"])), **compared}
        cells = [[key, *(_cell(key, value) for value in column.tolist())] for key, column in columns.items()]
        lines = aligned([*zip(*cells, strict=True)], "<<" + ">" * (len(cells) - 2))
        key = "f and p test a formula against the best simpler one that is a special case of it. The best by weight:"
        print(*lines, "", key, "", sep="\n")
        sys.stdout.flush()
    if isinstance(result, Fit):
        return print(report.text(result, reword), flush=True)
    return emit(output.blocks(result.columns()))


def _cell(key: str, value: Any) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    digits = {"rss": ".6g", "weight": ".3g", "f": ".5g", "p": ".4g"}.get(key, ".2f")
    return "" if np.isnan(value) else format(value, digits)


def _twins(fits: Any) -> list[str]:
    if any(Kind.TWIN in text for text in fits.warnings):
        return []
    twins: Any = with_twins(fits.estimate, fits.subject).twins
    having = np.flatnonzero(np.any(np.isfinite(twins).all(axis=2), axis=1))
    opening = f"There are twins in {len(having):,} of {len(fits):,} groups, as in {fits.by}"
    return [f"{opening} {fits.groups[at]}. {' '.join(report.twin_lines(fits[at]))}" for at in having[:1]]


def _json(result: Any, compared: dict[str, np.ndarray]) -> str:
    groups = None if isinstance(result, Fit) else zip(result.groups.tolist(), result, strict=True)
    text = saved.dumps(result) if groups is None else saved.dumps_groups(result.by, groups)
    columns = [column.tolist() for column in compared.values()]
    rows = [dict(zip(compared, row, strict=True)) for row in zip(*columns, strict=True)]
    return text.replace("{", f'{{\n  "comparison": {json.dumps(saved.plain(rows))},', 1) if rows else text


def _draw(results: list[Any], path: str, kind: str) -> None:
    ax: Any = None
    for each in results:
        ax = each.plot(ax, label=each.estimate.metadata.description.text, level=None) if results[1:] else each.plot()
    with output.atomic(path) as file:
        ax.figure.savefig(file, format=kind, dpi=DOTS_PER_INCH)

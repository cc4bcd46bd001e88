"""``jaxgd fit``: check the outputs, read the file, fit, and write."""

import functools
import os
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jaxgd
from jaxgd.cli import console
from jaxgd.data.source import column_named
from jaxgd.errors import FitWarning, InputError, listed
from jaxgd.io import output, report, saved
from jaxgd.io.tables import Table, open_table
from jaxgd.model.formula import parse

if TYPE_CHECKING:
    from jaxgd import Fit, Fits

PICTURES = ("png", "svg", "pdf", "jpg", "jpeg")
MOST_PANELS = 36  # beyond which a picture of groups is too large to read


class Outputs(NamedTuple):
    json: bool
    save: str | None
    plot: str | None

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


def fit_file(
    file: str, formula: str, by: str | None, options: dict[str, Any], reading: dict[str, Any], outputs: Outputs
) -> int:
    """The exit status."""
    outputs.check(file)
    if options["record"] and by is not None:
        raise InputError("--record keeps the path of one fit, so it does not go with --by.")
    if options["record"] and not (outputs.json or outputs.save):
        console.tell("Note", "--record puts the path in the saved fit. Add --json or --save to get it.")
    parsed = parse(formula)
    named = [name for name in (by, options["sigma"], options["weights"]) if name is not None]
    table = open_table(file, [*(() if parsed.target else ("y",)), *parsed.names, *named], **reading)
    if by is not None and outputs.plot:
        _require_few_groups(table, by)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # the result holds them
        result = (
            jaxgd.fit(formula, table, **options) if by is None else jaxgd.fit_many(formula, table, by=by, **options)
        )
    try:
        _print(result, functools.partial(console.with_flags, names=(*parsed.names, *table.names)), outputs)
    finally:  # a closed pipe does not cost the files
        if outputs.save:
            console.emit([_json(result)], outputs.save)
        if outputs.plot:
            _draw(result, outputs.plot, outputs.picture_format)
    return 0 if (result.converged if isinstance(result, jaxgd.Fit) else result.converged.all()) else 1


def _require_few_groups(table: Table, by: str) -> None:
    if (count := len(set(table.labels(column_named(table, by)).tolist()) - {None})) > MOST_PANELS:
        raise InputError(f'--plot draws up to {MOST_PANELS} groups, and "{by}" has {count:,}. Leave out --plot.')


def _print(result: "Fit | Fits", reword: Callable[[str], str], outputs: Outputs) -> None:
    reports = isinstance(result, jaxgd.Fit) and not outputs.json
    if not (reports and sys.stdout.isatty()):  # where the report is on the screen, it shows them
        for doubt in result.warnings:
            console.tell("Warning", reword(doubt))
    if outputs.json:
        console.emit([_json(result)])
    elif isinstance(result, jaxgd.Fit):
        print(report.text(result, reword), flush=True)
    else:
        console.emit(output.blocks(result.columns()))


def _json(result: "Fit | Fits") -> str:
    if isinstance(result, jaxgd.Fit):
        return saved.dumps(result)
    assert result.groups is not None
    return saved.dumps_groups(result.by, zip(result.groups.tolist(), result, strict=True))


def _draw(result: "Fit | Fits", path: str, kind: str) -> None:
    figure: Any = result.plot().figure
    with output.atomic(path) as file:
        figure.savefig(file, format=kind, dpi=150)

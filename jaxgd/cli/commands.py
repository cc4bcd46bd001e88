"""The commands and their flags, and the exit status of each way that they can end."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from typer import Argument, Option

from jaxgd import __version__
from jaxgd.cli import console, flags
from jaxgd.cli.process import INTERRUPTED, PIPE_CLOSED, interrupted
from jaxgd.errors import InputError

UNUSABLE, FAULT = 2, 3
INTERVALS = ("confidence", "prediction")

# With no markup mode, help and errors are plain text, and rich is never imported.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

Text = str | None
Texts = list[str] | None
File = Annotated[str, Argument(metavar="FILE", help="CSV, TSV, aligned text, .xlsx, .npz, Parquet, or - for stdin.")]
Sigma = Annotated[Text, Option("--sigma", metavar="COLUMN", help="Each row's standard deviation.")]
Weights = Annotated[Text, Option("--weights", metavar="COLUMN", help="Each row's relative weight.")]
Sheet = Annotated[Text, Option(metavar="NAME", help="A workbook's sheet, by name or by position from 1.")]
Decimal = Annotated[Text, Option(metavar="MARK", help="The decimal mark, . or , where 1,234 is ambiguous.")]
Encoding = Annotated[Text, Option(metavar="NAME", help="The file's encoding, such as shift_jis.")]
Names = Annotated[Text, Option(metavar="A,B,C", help="Column names, for a file with no header.")]
Separator = Annotated[Text, Option(metavar="MARK", help="The mark between cells, or tab or space.")]
Lines = Annotated[Text, Option(metavar="12:80", help="The lines to read, from 1. Either end may be left out.")]
Dates = Annotated[Text, Option(metavar="ORDER", help="dmy, mdy, ymd or a format, where 01/02/2024 is ambiguous.")]


def run(arguments: Sequence[str]) -> int:
    """The exit status."""
    # typer has no flag whose value may be left out.
    arguments = [
        f"--interval={INTERVALS[0]}" if argument == "--interval" and following not in INTERVALS else argument
        for argument, following in zip(arguments, [*arguments[1:], None], strict=False)
    ]
    try:
        typer.main.get_command(app).main(arguments, prog_name="jaxgd")
    except SystemExit as end:
        return int(end.code or 0)
    return 0


def _command(work: Callable[..., int]) -> Callable[..., None]:
    """Register `work`, which returns its exit status. Whatever goes wrong in it ends in one line."""

    @functools.wraps(work)
    def guarded(**options: Any) -> None:
        try:
            status = work(**options)
        except Exception as error:
            status = _failure(error)
        raise typer.Exit(status)

    return app.command()(guarded)


def _failure(error: Exception) -> int:
    if interrupted.is_set():  # an import that Ctrl-C cuts short raises errors of any kind
        return INTERRUPTED
    if isinstance(error, OSError):  # of standard output, which Python would try to flush again as it exits
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    if isinstance(error, BrokenPipeError):
        return PIPE_CLOSED
    if isinstance(error, InputError | OSError | MemoryError):
        console.tell("Error", console.with_flags(str(error)) or "There is not enough memory for this.")
        return UNUSABLE
    console.tell("Error", f"jaxgd itself failed, with {type(error).__name__}: {error}")
    return FAULT


def _show_version(asked: bool) -> None:
    if asked:
        print(f"jaxgd {__version__}")
        raise typer.Exit


@app.callback()
def jaxgd(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Fit a model to a table, with no learning rate and no starting guess.

    \b
    Examples:
      jaxgd fit blog.csv "users ~ views"
      jaxgd fit decay.xlsx "signal ~ a*exp(-t/tau) + c" --plot decay.png --save decay.json
      jaxgd predict decay.json later.csv --interval

    Exit status: 0 converged, 1 not converged, 2 unusable input.
    """


@_command
def fit(
    file: File,
    formula: Annotated[str, Argument(metavar="FORMULA", help="target ~ expression, in quotes.")],
    init: Annotated[Texts, Option(metavar="a=1", help="Starting values. Leave out to have jaxgd search.")] = None,
    bounds: Annotated[Texts, Option(metavar="a=0:1", help="Limits. Leave a side empty to keep it open.")] = None,
    fixed: Annotated[Texts, Option(metavar="a=1", help="Parameters that are not fitted.")] = None,
    sigma: Sigma = None,
    weights: Weights = None,
    loss: Annotated[str, Option(metavar="NAME", help="huber, soft_l1 or cauchy to discount outliers.")] = "squared",
    loss_scale: Annotated[float | None, Option(metavar="X", help="The residual where discounting begins.")] = None,
    by: Annotated[Text, Option(metavar="COLUMN", help="Fit each group, and write CSV with a row for each.")] = None,
    plot: Annotated[Text, Option(metavar="OUT.png", help="Draw the fit, as PNG, SVG, PDF or JPEG.")] = None,
    json: Annotated[bool, Option("--json", help="Print the saved fit in place of the report.")] = False,
    save: Annotated[Text, Option(metavar="FIT.json", help="Keep the fit, for jaxgd predict.")] = None,
    starts: Annotated[int | None, Option(metavar="N", help="How many descents, those from --init included.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of the search.")] = 0,
    learning_rate: Annotated[Texts, Option(metavar="RATE", help="Plain descent: 0.001, or a=2e-7,b=2e-3.")] = None,
    optimizer: Annotated[Text, Option(metavar="NAME", help=f"{', '.join(flags.OPTIMIZERS)}.")] = None,
    gtol: Annotated[float | None, Option(metavar="X", help="Stop once no gradient entry is as large.")] = None,
    max_steps: Annotated[int | None, Option(metavar="N", help="The most steps to take.")] = None,
    record: Annotated[bool, Option("--record", help="Keep every step, for --json or --save.")] = False,
    device: Annotated[Text, Option(metavar="NAME", help="cpu, gpu or gpu:1.")] = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    names: Names = None,
    separator: Separator = None,
    lines: Lines = None,
    dates: Dates = None,
) -> int:
    """Fit a formula to the columns of a file.

    A name in the formula is a column if the file has it, and a parameter otherwise. Flags that go by name may be
    repeated, or joined with commas.

    \b
    Examples:
      jaxgd fit blog.csv "users ~ views"
      jaxgd fit decay.csv "signal ~ a*exp(-t/tau) + c" --sigma error --bounds tau=0: --plot decay.png
      jaxgd fit doses.xlsx "response ~ top/(1 + (ec50/dose)^n)" --by compound > compounds.csv
      jaxgd fit blog.csv "users ~ a*views + b" --learning-rate a=2e-7,b=2e-3 --gtol 0.1 --json

    Exit status: 0 converged, 1 not converged, 2 unusable input.
    """
    options = {
        "init": flags.init(init or ()),
        "bounds": flags.bounds(bounds or ()),
        "fixed": flags.fixed(fixed or ()),
        "sigma": sigma,
        "weights": weights,
        "loss": loss,
        "loss_scale": loss_scale,
        "starts": starts,
        "seed": seed,
        "gtol": gtol,
        "max_steps": max_steps,
        "record": record,
        "device": device,
        **flags.rule(learning_rate or (), optimizer),
    }
    from jaxgd.cli.fitting import Outputs, fit_file

    reading = _reading(sheet, decimal, encoding, names, separator, lines, dates)
    return fit_file(file, formula, by, options, reading, Outputs(json, save, plot))


@_command
def predict(
    saved: Annotated[str, Argument(metavar="FIT.json", help="From --save, --json or fit.save, or - for stdin.")],
    file: File,
    interval: Annotated[
        Text, Option(metavar="[KIND]", help="Add low and high: confidence (if left out) or prediction.")
    ] = None,
    level: Annotated[float | None, Option(metavar="P", help="The interval's level.  [default: 0.95]")] = None,
    output: Annotated[Text, Option("--output", "-o", metavar="OUT.csv", help="Write to a file.")] = None,
    sigma: Sigma = None,
    weights: Weights = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    names: Names = None,
    separator: Separator = None,
    lines: Lines = None,
    dates: Dates = None,
) -> int:
    """Write a saved fit's predictions for a file, as CSV.

    A confidence interval is for the curve, and a prediction interval for a new observation.

    \b
    Examples:
      jaxgd fit blog.csv "users ~ views" --save blog.json
      jaxgd predict blog.json next.csv
      jaxgd predict blog.json next.csv --interval prediction --level 0.9 --output forecast.csv
    """
    if interval not in (None, *INTERVALS):
        raise InputError(f'--interval is confidence or prediction, not "{interval}".')
    noise = {what: column for what, column in (("sigma", sigma), ("weights", weights)) if column is not None}
    if noise and (interval != "prediction" or len(noise) > 1):
        raise InputError("--sigma or --weights, but not both, go with --interval prediction.")
    asked = {key: value for key, value in (("kind", interval), ("level", level)) if value is not None}
    from jaxgd.cli.predicting import predict_file

    reading = _reading(sheet, decimal, encoding, names, separator, lines, dates)
    predict_file(saved, file, asked, noise, reading, output)
    return 0


def _reading(*values: Text) -> dict[str, Any]:
    return dict(zip(("sheet", "decimal", "encoding", "names", "separator", "lines", "dates"), values, strict=True))

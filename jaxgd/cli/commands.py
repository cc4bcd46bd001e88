"""The commands and their flags, and the exit status of each way that they can end."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from typer import Argument, Option

from jaxgd import __version__
from jaxgd.cli import flags
from jaxgd.cli.process import INTERRUPTED, PIPE_CLOSED, interrupted, tell
from jaxgd.errors import InputError

UNUSABLE, FAULT = 2, 3
# The flags whose value may be left out, which typer does not offer. The first choice then holds.
CHOICES = {"--interval": ("confidence", "prediction"), "--confint": ("profile", "wald", "bootstrap")}
READING = ("sheet", "decimal", "encoding", "names", "separator", "lines", "dates")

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
Sigma = Annotated[Text, Option("--sigma", metavar="COLUMN", help="Each row's standard deviation, or one number.")]
Weights = Annotated[Text, Option("--weights", metavar="COLUMN", help="Each row's relative weight.")]
Level = Annotated[float | None, Option(metavar="P", help="The level of the intervals.  [default: 0.95]")]
Sheet = Annotated[Text, Option(metavar="NAME", help="A workbook's sheet, by name or by position from 1.")]
Decimal = Annotated[Text, Option(metavar="MARK", help="The decimal mark, . or , where 1,234 is ambiguous.")]
Encoding = Annotated[Text, Option(metavar="NAME", help="The file's encoding, such as shift_jis.")]
Names = Annotated[Text, Option(metavar="A,B,C", help="Column names, for a file with no header.")]
Separator = Annotated[Text, Option(metavar="MARK", help="The mark between cells, or tab or space.")]
Lines = Annotated[Text, Option(metavar="12:80", help="The lines to read, from 1. Either end may be left out.")]
Dates = Annotated[
    Text, Option(metavar="ORDER", help="dmy, mdy, ymd or a format for dates; clock or elapsed for times.")
]


def run(arguments: Sequence[str]) -> int:
    """The exit status."""
    arguments = [
        f"{flag}={CHOICES[flag][0]}" if flag in CHOICES and not _is_value(following, flag) else flag
        for flag, following in zip(arguments, [*arguments[1:], ""], strict=False)
    ]
    try:
        typer.main.get_command(app).main(arguments, prog_name="jaxgd")
    except SystemExit as end:
        return int(end.code or 0)
    return 0


def _is_value(argument: str, flag: str) -> bool:
    """A misspelt choice is one too, so that the error names it."""
    return argument in CHOICES[flag] or (argument.isalpha() and not os.path.exists(argument))


def _command(work: Callable[..., int]) -> Callable[..., None]:
    """Register `work`, which returns its exit status. Whatever goes wrong in it ends in one line."""

    @functools.wraps(work)
    def guarded(**options: Any) -> None:
        try:
            for flag, choices in CHOICES.items():
                if options.get(flag[2:]) not in (None, *choices):
                    raise InputError(f'{flag} is {" or ".join(choices)}, not "{options[flag[2:]]}".')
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
        tell("Error", flags.reworded(str(error)) or "There is not enough memory for this.")
        return UNUSABLE
    tell("Error", f"jaxgd itself failed, with {type(error).__name__}: {error}")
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
    formulas: Annotated[list[str], Argument(metavar="FORMULA", help="target ~ expression, in quotes.")],
    init: Annotated[Texts, Option(metavar="a=1", help="Starting values. Leave out to have jaxgd search.")] = None,
    bounds: Annotated[Texts, Option(metavar="a=0:1", help="Limits. An empty side is open. * matches any text.")] = None,
    fixed: Annotated[Texts, Option(metavar="a=1", help="Parameters that are not fitted, or ties: s2=2*s1.")] = None,
    where: Annotated[Text, Option(metavar="TEST", help="The rows to fit, as (x > 900) & (x < 1200).")] = None,
    sigma: Sigma = None,
    sigma_x: Annotated[Texts, Option(metavar="COLUMN", help="The same for x. For several inputs, x1=COLUMN.")] = None,
    weights: Weights = None,
    loss: Annotated[str, Option(metavar="NAME", help="poisson for counts; huber, soft_l1 or cauchy.")] = "squared",
    loss_scale: Annotated[float | None, Option(metavar="X", help="The residual where discounting begins.")] = None,
    by: Annotated[Text, Option(metavar="COLUMN", help="Fit each group, and write CSV with a row for each.")] = None,
    shared: Annotated[Texts, Option(metavar="A,B", help="Parameters that all the groups have in common.")] = None,
    confint: Annotated[Text, Option(metavar="[METHOD]", help="Add intervals: profile, wald or bootstrap.")] = None,
    derive: Annotated[Texts, Option(metavar="NAME=FORMULA", help="Add a function of the parameters.")] = None,
    level: Level = None,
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
    repeated, or joined with commas. Several formulas are compared, and the best one is reported.

    \b
    Examples:
      jaxgd fit blog.csv "users ~ views"
      jaxgd fit decay.csv "signal ~ a*exp(-t/tau) + c" --sigma error --bounds tau=0: --plot decay.png
      jaxgd fit doses.xlsx "response ~ top/(1 + (ec50/dose)^n)" --by compound --shared top > compounds.csv
      jaxgd fit decay.csv "n ~ a*exp(-k*t)" --loss poisson --confint --derive "half_life=log(2)/k"
      jaxgd fit raman.csv "y ~ voigt(x) + voigt(x) + b" --where "x > 900" --bounds "area*=0:"
      jaxgd fit blog.csv "users ~ a*views + b" --learning-rate a=2e-7,b=2e-3 --gtol 0.1 --json

    Exit status: 0 converged, 1 not converged, 2 unusable input.
    """
    if len(formulas) > 1 and {"~", os.path.expanduser("~")} & set(formulas):
        raise InputError('The shell has split the formula. Put it in quotes, as "y ~ a*x + b".')
    options = {
        "init": flags.init(init or ()),
        "bounds": flags.bounds(bounds or ()),
        "fixed": flags.by_name("--fixed", fixed or (), "a=1.5,b=2*c"),
        "where": where,
        "sigma": flags.number_or_text(sigma),
        "sigma_x": flags.sigma_x(sigma_x or ()),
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
    if by is not None:
        options |= {"by": by, "shared": [name.strip() for text in shared or () for name in text.split(",")] or None}
    elif shared:
        raise InputError("--shared names parameters that groups have in common, so it needs --by COLUMN.")
    if record and by is not None:
        raise InputError("--record keeps the path of one fit, so it does not go with --by.")
    if record and not (json or save):
        tell("Note", "--record puts the path in the saved fit. Add --json or --save to get it.")
    if level is not None and not (0 < level < 1 and (confint or derive)):
        raise InputError("--level must be between 0 and 1, such as 0.95, and goes with --confint or --derive.")
    derived = flags.by_name("--derive", derive or (), "half_life=log(2)/k") or {}
    from jaxgd.cli.fitting import Outputs, fit_file

    reading = dict(zip(READING, (sheet, decimal, encoding, names, separator, lines, dates), strict=True))
    return fit_file(file, formulas, options, reading, Outputs(json, save, plot, confint, derived, level or 0.95))


@_command
def predict(
    saved: Annotated[str, Argument(metavar="FIT.json", help="From --save, --json or fit.save, or - for stdin.")],
    file: File,
    interval: Annotated[Text, Option(metavar="[KIND]", help="Add low and high: confidence or prediction.")] = None,
    level: Level = None,
    invert: Annotated[bool, Option("--invert", help="Read the input off each measured y, with its interval.")] = False,
    within: Annotated[Text, Option(metavar="LOW:HIGH", help="The range of the input that --invert looks in.")] = None,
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
      jaxgd predict standards.json unknowns.csv --invert
    """
    noise = {
        what: column
        for what, column in (("sigma", flags.number_or_text(sigma)), ("weights", flags.number_or_text(weights)))
        if column is not None
    }
    if noise and ((interval or (invert and "prediction")) != "prediction" or len(noise) > 1):
        raise InputError("--sigma or --weights, but not both, go with --interval prediction.")
    if within and not invert:
        raise InputError("--within is where --invert looks, so it needs that flag.")
    given = {"kind": interval, "level": level, "within": within and flags.sides("--within", within.split(":"))}
    from jaxgd.cli.predicting import Question, predict_file

    question = Question(invert, {key: value for key, value in given.items() if value is not None}, noise)
    reading = dict(zip(READING, (sheet, decimal, encoding, names, separator, lines, dates), strict=True))
    predict_file(saved, file, question, reading, output)
    return 0

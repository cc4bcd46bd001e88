"""Declare the commands ``fit`` and ``predict`` with their flags, and turn each way that they can end into a status.

Typer builds the parser and the help from the signatures, so the docstrings of the commands are what users read. Each
command checks the flags against one another before it imports the module that does the work, which loads JAX.
"""

import functools
import itertools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from typer import Argument, Option

from jaxgd import __version__
from jaxgd.cli import flags
from jaxgd.cli.process import ExitStatus, interrupted, tell
from jaxgd.errors import InputError

# The flags whose value may be left out, with their choices. The first choice is the default.
OPTIONAL_VALUE_CHOICES = {"--interval": ("confidence", "prediction"), "--confint": ("profile", "wald", "bootstrap")}
# The level of an interval if --level is not given. This is the customary one.
DEFAULT_LEVEL = 0.95
# The width at which the help is wrapped: enough for the longest example.
HELP_WIDTH = 110

# With no markup mode, help and errors are plain text, and rich is never imported.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": HELP_WIDTH},
)

Text = str | None  # a flag that may be left out
Texts = list[str] | None  # a flag that may be left out or repeated

# The arguments and flags that both commands have.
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
    """Run the command line that has these `arguments` after the program's name, and return its exit status."""
    try:
        typer.main.get_command(app).main(_with_default_values(arguments), prog_name="jaxgd")
    except SystemExit as end:
        return int(end.code or ExitStatus.SUCCESS)
    return ExitStatus.SUCCESS


def _with_default_values(arguments: Sequence[str]) -> list[str]:
    """Return `arguments` with a bare --confint or --interval given its default, since Typer has no optional values."""
    completed = []
    for argument, following in itertools.pairwise([*arguments, ""]):
        choices = OPTIONAL_VALUE_CHOICES.get(argument)
        if choices and not _is_choice(following, choices):
            argument = f"{argument}={choices[0]}"
        completed.append(argument)
    return completed


def _is_choice(argument: str, choices: Sequence[str]) -> bool:
    """Return whether `argument` is meant as one of `choices`. A misspelled one counts, so that the error names it."""
    return argument in choices or (argument.isalpha() and not os.path.exists(argument))


def _require_choice(flag: str, given: str | None) -> None:
    choices = OPTIONAL_VALUE_CHOICES[flag]
    if given is not None and given not in choices:
        raise InputError(
            '{flag} is {choices}, not "{given}".',
            code="invalid_choice",
            flag=flag,
            choices=" or ".join(choices),
            given=given,
        )


def _command(function: Callable[..., ExitStatus]) -> Callable[..., None]:
    """Register `function` as a command. Any error in it ends in one line on standard error, and no traceback."""

    @functools.wraps(function)
    def guarded(**options: object) -> None:
        try:
            status = function(**options)
        except Exception as error:
            status = _report_failure(error)
        raise typer.Exit(int(status))

    return app.command()(guarded)


def _report_failure(error: Exception) -> ExitStatus:
    """Tell the user about `error`, unless they interrupted the command or closed its pipe, and return the status."""
    if interrupted.is_set():  # an import that Ctrl-C cuts short can raise an error of any type
        return ExitStatus.INTERRUPTED
    if isinstance(error, OSError):  # standard output has failed, and Python would try to flush it again as it exits
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    if isinstance(error, BrokenPipeError):
        return ExitStatus.PIPE_CLOSED
    if isinstance(error, InputError):
        tell("Error", error.message)
        return ExitStatus.UNUSABLE_INPUT
    if isinstance(error, OSError | MemoryError):
        tell("Error", str(error) or "There is not enough memory for this.")
        return ExitStatus.UNUSABLE_INPUT
    tell("Error", f"jaxgd itself failed, with {type(error).__name__}: {error}")
    return ExitStatus.INTERNAL_ERROR


def _show_version(is_requested: bool) -> None:
    if is_requested:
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
) -> ExitStatus:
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
    _require_choice("--confint", confint)
    # Without quotes the ~ arrives as an argument of its own, which the shell may have expanded to the home folder.
    if len(formulas) > 1 and {"~", os.path.expanduser("~")} & set(formulas):
        raise InputError(
            'The shell has split the formula. Put it in quotes, as "y ~ a*x + b".', code="unquoted_formula"
        )
    options = {
        "init": flags.parse_init(init or ()),
        "bounds": flags.parse_bounds(bounds or ()),
        "fixed": flags.parse_named_values("--fixed", fixed or (), "a=1.5,b=2*c"),
        "where": where,
        "sigma": flags.number_or_text(sigma),
        "sigma_x": flags.parse_sigma_x(sigma_x or ()),
        "weights": weights,
        "loss": loss,
        "loss_scale": loss_scale,
        "starts": starts,
        "seed": seed,
        "gtol": gtol,
        "max_steps": max_steps,
        "record": record,
        "device": device,
        **flags.parse_step_rule(learning_rate or (), optimizer),
    }
    if by is not None:
        options |= {"by": by, "shared": flags.parse_names(shared or ())}
    elif shared:
        raise InputError(
            "--shared names parameters that groups have in common, so it needs --by COLUMN.", code="shared_needs_by"
        )
    if record and by is not None:
        raise InputError("--record keeps the path of one fit, so it does not go with --by.", code="record_with_by")
    if record and not (json or save):
        tell("Note", "--record puts the path in the saved fit. Add --json or --save to get it.")
    if level is not None and not (0 < level < 1 and (confint or derive)):
        raise InputError(
            "--level must be between 0 and 1, such as 0.95, and goes with --confint or --derive.", code="invalid_level"
        )
    derived = flags.parse_named_values("--derive", derive or (), "half_life=log(2)/k") or {}
    reading = {
        "sheet": sheet,
        "decimal": decimal,
        "encoding": encoding,
        "names": names,
        "separator": separator,
        "lines": lines,
        "dates": dates,
    }

    from jaxgd.cli.fit_output import Outputs
    from jaxgd.cli.fitting import Inference, fit_file

    inference = Inference(
        confint_method=confint,
        derived={name: str(expression) for name, expression in derived.items()},
        level=level or DEFAULT_LEVEL,
    )
    outputs = Outputs(as_json=json, save_path=save, plot_path=plot)
    return fit_file(file, formulas, options=options, reading=reading, inference=inference, outputs=outputs)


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
) -> ExitStatus:
    """Write a saved fit's predictions for a file, as CSV.

    A confidence interval is for the curve, and a prediction interval for a new observation.

    \b
    Examples:
      jaxgd fit blog.csv "users ~ views" --save blog.json
      jaxgd predict blog.json next.csv
      jaxgd predict blog.json next.csv --interval prediction --level 0.9 --output forecast.csv
      jaxgd predict standards.json unknowns.csv --invert
    """
    _require_choice("--interval", interval)
    noise = _without_none(sigma=flags.number_or_text(sigma), weights=flags.number_or_text(weights))
    is_prediction_interval = interval == "prediction" or (invert and interval is None)
    if len(noise) > 1 or (noise and not is_prediction_interval):
        raise InputError(
            "--sigma or --weights, but not both, go with --interval prediction.", code="noise_needs_prediction_interval"
        )
    if within and not invert:
        raise InputError("--within is where --invert looks, so it needs that flag.", code="within_needs_invert")
    search_range = within and flags.parse_range("--within", within.split(":"))
    reading = {
        "sheet": sheet,
        "decimal": decimal,
        "encoding": encoding,
        "names": names,
        "separator": separator,
        "lines": lines,
        "dates": dates,
    }

    from jaxgd.cli.predicting import PredictionRequest, predict_file

    options = _without_none(kind=interval, level=level, within=search_range)
    request = PredictionRequest(invert=invert, options=options, noise=noise)
    predict_file(saved, file, request=request, reading=reading, output_path=output)
    return ExitStatus.SUCCESS


def _without_none(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}

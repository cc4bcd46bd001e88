"""The colours, the sizes and the order of the layers that the pictures share."""

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#F0E442")
INK = "#222222"  # for the data, and for lettering
GREY = "#777777"  # for guides, such as error bars and baselines
PALE = "#DDDDDD"  # for what has no result

# The opacity of a band, through which the points still show.
BAND_OPACITY = 0.22

# Width and height in inches.
FIGURE_SIZE = (7.0, 4.8)  # as wide as a page
TALL_FIGURE_SIZE = (7.0, 5.5)  # with room for residuals below
LARGE_PANEL_SIZE = (5.0, 4.2)  # one panel of two
PANEL_SIZE = (3.7, 3.0)  # one panel of several


class Layer:
    """Matplotlib's `zorder` of each part of a picture. A higher one is drawn over a lower one."""

    SHADING = 0
    BANDS = 1
    CONTOURS = 1
    ERROR_BARS = 1.5
    POINTS = 2
    MINOR_CURVES = 2.5
    BASELINE = 2.6
    CURVE = 3
    PATHS = 4  # and up to a half more
    PATH_STARTS = 5
    MINIMA = 6


def colour(index: int) -> str:
    """Return the colour at `index` in the palette, which repeats."""
    return COLOURS[index % len(COLOURS)]

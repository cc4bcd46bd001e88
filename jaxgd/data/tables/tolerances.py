"""The limits and thresholds of the reader, each with the reason for its value."""

# Sizes that are refused

# The bytes of a file, packed or unpacked. Reading a file takes several times its size in memory.
SIZE_LIMIT = 2**30
# The columns of a text file. This is more than a spreadsheet holds.
MAX_COLUMNS = 20_000
# The cells of a sheet, empty ones included. Calamine stores them all, in about 1 GiB at this limit.
MAX_SHEET_CELLS = 30_000_000

# Telling text from binary data

# The characters that are checked for control codes: enough to measure their share, and too few to cost any time.
TEXT_SAMPLE_LENGTH = 2000
# The largest share of control codes in text. In binary data the share is about a tenth.
MAX_CONTROL_FRACTION = 1 / 25

# Finding the table

# The lines in which the header is looked for. This is several times the longest preamble of an instrument.
HEAD_LINES = 500
# The lines on either side of a possible header that are used to judge it. They cover rows of units and of settings.
HEADER_CONTEXT_LINES = 12
# A title or an equation often holds names of up to this many letters, such as a and b, so those prove little.
MAX_SHORT_NAME_LENGTH = 2
# A declared code for missing values that is not made of nines is at least this large in magnitude, as -32768 and 1e20
# are. A smaller number, such as the 3 of "Missing: 3", is a count.
MIN_MISSING_CODE_WITHOUT_NINES = 2**15 - 1

# Recognising a totals row

# The last rows that are examined. They leave space for a total, a mean and two more statistics.
TAIL_ROWS = 4
# The relative error of a labelled total that was printed with three significant digits.
LABELLED_TOTAL_RTOL = 0.005
# A further allowance, in standard deviations of the column, for a rounded mean that is near zero.
LABELLED_TOTAL_STD_TOLERANCE = 0.05
# The relative error of a total with no label. The sum is the only evidence, so it must hold up to rounding.
UNLABELLED_TOTAL_RTOL = 1e-9
# The fewest nonzero terms of a total with no label. Two terms often add up by chance, as in 1, 2, 3.
MIN_UNLABELLED_TOTAL_TERMS = 3

# Dates and times

# A two-digit year lies in the century that begins here, since measurements are of the past more than of the future.
FIRST_TWO_DIGIT_YEAR = 1950
# Two years this far apart are not neighbours in one series, so the turn of that century may lie between them.
UNRELATED_YEARS = 40
# The largest offset from UTC that is in use, in Kiribati.
MAX_UTC_OFFSET_HOURS = 14
# Elapsed times that restart do so within this many steps of their first value, even if the first readings are lost.
MAX_RESTART_STEPS = 2

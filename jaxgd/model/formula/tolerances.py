"""The limits on the size of a formula, and the thresholds for matching its names to columns."""

# Size.

# Characters. A longer text is refused before it is read, which bounds the time of all that follows.
MAX_LENGTH = 10_000
# Levels of nesting. The parser recurses for each, and must stay within Python's limit.
MAX_DEPTH = 100
# Compiling takes about a second for 200 operations. This many hold 40 Gaussians, written out with their areas.
MAX_OPERATIONS = 800
# XLA compiles an operation again for each name beneath it, unless it is a sum. A long product would take minutes.
MAX_CHAIN_RULE_STEPS = 4_000
# Each parameter adds a column of derivatives to compile. This many hold 40 peaks of four, and a baseline.
MAX_PARAMETERS = 200
# Up to this exponent a whole power is a few multiplications, where a real power takes a logarithm.
MAX_WHOLE_EXPONENT = 64

# Names.

# A name of this many letters matches a column in any case. Shorter ones are usually parameters, and must not be
# captured by unrelated columns such as A and B.
CASELESS_FROM_LENGTH = 3
# A parameter and an unused column with this similarity, by difflib, suggest a typo. One wrong letter in four passes.
TYPO_SIMILARITY = 0.75

# Messages.

# The characters quoted on each side of a syntax error, so that the quotation fits on one line.
QUOTED_CHARACTERS = 30
# R's terms double with each factor, and a message with more than these would not be read.
MAX_R_TERMS = 32
# Instructions in a product that is expanded as R would. It keeps the recursion shallow, at about four for each term.
MAX_R_PRODUCT_LENGTH = 4 * MAX_R_TERMS

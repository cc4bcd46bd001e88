"""Whether the end of a descent can be trusted, and the words for why not.

`verdict.diagnose` judges whether an end is a minimum that the data determine. `patterns`, `poles` and `offsets` look
for signs that it is the wrong one. `doubts` holds the reasons, and `wording` their text. Wording runs no descent.
"""

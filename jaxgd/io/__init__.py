"""All input and output: tables, reports, saved fits and progress."""

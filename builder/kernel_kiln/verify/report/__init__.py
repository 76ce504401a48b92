"""The rows of a run: their format and file, and the table, chart and baseline made of them."""

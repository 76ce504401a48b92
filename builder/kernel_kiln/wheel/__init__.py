"""A variant as a wheel, for `pip install` and `pip wheel`."""

"""How much of a `build.toml` Kiln takes. Each limit is well above what any public kernel needs."""

MAX_BYTES = 2 << 20
# Of words, strings, signs and lines, which take longer to read than bytes do.
MAX_TOKENS = 200_000
# Of brackets, and of the parts of a dotted key.
MAX_DEPTH = 16
# Of a key or a number without quotes.
MAX_WORD = 256
MAX_SOURCES = 10_000
# Of any array but `src`, and of sections and header libraries.
MAX_ENTRIES = 500
# Of a kernel, a section or a header library: they become part of file names.
MAX_NAME = 96
# In one report.
MAX_ERRORS = 100

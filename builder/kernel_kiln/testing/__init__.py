"""The pytest plugin. It has no entry point, so it runs only where it is asked for by name."""

from kernel_kiln.util import KilnError, diagnostic_of

PLUGIN = "kernel_kiln.testing.plugin"
ALLOW_HUB = "--kiln-allow-hub"
# Names a file whose first line tells `kiln test` what is running, in case pytest crashes.
ACTIVITY_VARIABLE = "_KILN_TEST_ACTIVITY"
# In that file, in place of a test's name, once the plugin has explained an abort.
ABORT_EXPLAINED = "(explained)"


def message_of(error: KilnError | OSError) -> str:
    return f"kiln: {diagnostic_of(error).labelled()}"

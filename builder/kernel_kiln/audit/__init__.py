"""Whether a built variant will load, and behave, on other machines than its own."""

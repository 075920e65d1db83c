"""The half of `rigrun test` that runs in the suite's interpreter. It needs pytest, not rigrun."""

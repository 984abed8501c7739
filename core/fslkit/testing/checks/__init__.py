"""The check functions. Each takes a `Subject`, and raises `AssertionError` with the cause and the fix."""

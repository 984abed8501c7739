"""The commands as Python functions, and the progress display."""

"""Splits, leak guards, episodes and metrics."""

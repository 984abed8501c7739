"""Pseudo-label rounds, and their agreement with true labels."""

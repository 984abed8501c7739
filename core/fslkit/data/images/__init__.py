"""Decodes image files and arrays to the pixels that a backbone takes."""

"""The cache: what can be recomputed from the data, the recipe and the code."""

"""Atomic files, output ownership, checksums, code digests and the cache."""

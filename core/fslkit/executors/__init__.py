"""Runs jobs in local processes or on Ray."""

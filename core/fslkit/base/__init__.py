"""Errors, events, options, results, devices and seeding, which every other layer uses."""

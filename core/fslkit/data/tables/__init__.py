"""Reads label files and attribute tables, as spreadsheets save them."""

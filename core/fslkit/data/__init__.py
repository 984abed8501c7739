"""Files and archives to splits, and splits to pixels."""

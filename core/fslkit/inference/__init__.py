"""Cross-validation, calibration, the stored model and its export."""

"""Self-contained HTML reports for runs, studies, predictions and clusters."""

"""Near-copy detection."""

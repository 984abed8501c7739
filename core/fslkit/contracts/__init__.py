"""What components implement, and the values that they exchange."""

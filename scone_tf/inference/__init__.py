"""The classifier over a user's own examples, its outputs and its exports."""

"""Converts images into Meta-Dataset records."""

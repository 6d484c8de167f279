"""Saved models, public weights and run folders."""

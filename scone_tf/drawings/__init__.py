"""Drawn images for the demo, the tutorials and the tests."""

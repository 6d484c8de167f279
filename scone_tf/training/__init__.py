"""Recipes, and the stages and loop that carry them out."""

"""Scores on episodes, their statistics, and the files and tables that hold them."""

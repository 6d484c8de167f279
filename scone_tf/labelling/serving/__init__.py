"""The twin of `images/` in TensorFlow's own ops, with which a SavedModel reads files.

A file gives the picture that `predict` sees, or an error. It never gives another picture.
"""

"""Labels a pile of images from a few examples, and says how far to trust the labels."""

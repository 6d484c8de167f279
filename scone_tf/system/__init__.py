"""Files, the terminal, signals and the start of TensorFlow."""

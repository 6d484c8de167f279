"""Plain data and checks that every other package builds on. Nothing here needs TensorFlow."""

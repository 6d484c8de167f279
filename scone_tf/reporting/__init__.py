"""Tables and figures from results. Nothing here needs TensorFlow."""

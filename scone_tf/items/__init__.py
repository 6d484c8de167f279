"""Images with their labels, as folders and tables list them. It needs no TensorFlow."""

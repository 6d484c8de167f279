"""From a file, its bytes or an array to a picture and notes about it. It needs no TensorFlow."""

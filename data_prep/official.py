from scone_tf.data.official import difference

__all__ = ["difference"]

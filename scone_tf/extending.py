"""What a method of your own builds on. docs/extending.md has a worked example."""

from scone_tf.system import runtime

runtime.start_tensorflow()

from scone_tf.core.parts import register  # noqa: E402
from scone_tf.heads.base import Head  # noqa: E402

__all__ = ["Head", "register"]

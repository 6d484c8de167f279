"""Few-shot image classification with shot-conditional episodic (SCONE) training."""

__version__ = "0.1.0"

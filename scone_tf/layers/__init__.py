"""Conditional normalisation, and the layers that backbones are made of."""

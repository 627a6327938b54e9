"""Flax's MessagePack checkpoints."""

"""Hugging Face's safetensors."""

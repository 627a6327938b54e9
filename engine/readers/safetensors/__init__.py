"""The reader of Hugging Face's safetensors format."""

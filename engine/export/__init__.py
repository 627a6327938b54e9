"""Writing a checkpoint as safetensors: exactly right, or not at all."""

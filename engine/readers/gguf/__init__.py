"""The reader of llama.cpp's GGUF format."""

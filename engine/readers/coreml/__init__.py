"""Core ML: neural networks, ML Programs and pipelines, as files and as packages."""

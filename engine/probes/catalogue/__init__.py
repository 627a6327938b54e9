"""The architectures of transformers, timm, torchvision and diffusers, and which of them a model's tensors fit."""

"""Crossing between a diffusion model in one file, under its original names, and a diffusers folder."""

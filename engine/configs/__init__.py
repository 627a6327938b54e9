"""Recovering a transformers config from the names and shapes of a bare state dict."""

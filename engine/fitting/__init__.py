"""Checking a conversion against the model that it is meant for, and proposing the steps that it lacks."""

"""Checking a conversion against the model that it is meant for, and proposing the steps that it lacks.

`target` reads what the model expects and compares with it. `matching` guesses which name is which, `renaming` finds
replacements for those, and `proposal` adds shifts, transposes and drops and tries the whole on the checkpoint.
"""

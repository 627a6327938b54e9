"""The scan, which judges whether loading a model with the usual tools could run code.

It shares the readers' pickle machine, but also judges a file that they cannot open.
"""

"""The engine's names that the window may use. import-linter keeps the window from importing any others.

Each module here only re-exports. They are divided by when the window needs them, because importing takes time:
`core`, `text`, `browsing` and `terminal` load at launch, and the others on the worker at first use. A name that needs
NumPy belongs in a module that says it imports NumPy.
"""

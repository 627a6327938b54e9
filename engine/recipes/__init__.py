"""The recipe language, which docs/recipes.md describes for users.

`loading` reads a TOML file into a `Recipe`, and `validation` finds the mistakes that show without a model. `passes`
flattens it into what runs in turn; `engine.remap` runs those. `patterns`, `expressions`, `scope`, `groups` and
`operations` give a rule its meaning. `edits` makes everyday steps as values, and `step_text` writes them as TOML.

A step is a `[[step]]` table. An entry of a rule's `do` is an operation.
"""

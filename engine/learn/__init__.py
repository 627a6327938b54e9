"""Learning a recipe from an example: the same weights in a source layout and in a target layout.

Names are not to be trusted, since they are what changes, so the method starts from values. `learning.learn_recipe`
runs it, in four phases.

1. Which tensors belong together (`search`). A sample of each tensor finds the plain renames. Every other tensor gets
   a sketch (`sketches`): a sum of the hashes of its values, which no rearrangement changes. Equal sums pair two
   tensors, sums that add up show a join or a split, and the sums of slices find a part inside a whole. Where values
   say nothing, as of zero biases, the names around them decide (`neighbours`).

2. Which operations lead from one to the other. Reading single values shows the stride at which each axis of a target
   walks through its source (`strides`). That suggests sequences of operations (`candidates`, and `stacks` for
   experts), and the first that reproduces every value is taken (`operations`). The result is a `Link` (`links`).

3. Rules that also suit other models. `spelling` writes a link's operations with expressions in place of the example's
   sizes, which `sizes` finds in shapes and in the config. `rules` groups the links whose names differ only in their
   numbers, and `generalising` turns those numbers into captures. Whatever the example leaves open becomes a `require`
   or a check (`checks`), so that another model is refused rather than converted wrongly.

4. The text. `shortening` merges rules, `drops` covers the unused tensors, and `writing` gives the TOML. That is
   replayed on the source and held against the target before it is offered.
"""

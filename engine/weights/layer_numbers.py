"""The numbers in tensor names: which of them index a list of modules, and which is a layer's."""

import re

# The parameters and buffers of a single module such as a linear layer or a batch norm.
PLAIN_PARAMETERS = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")

# An index stands alone between separators, as a layer's or an expert's number does and the 1 of `fc1` does not.
# Keras separates with slashes, and kohya's LoRAs with underscores.
INDEX = re.compile(r"(?<![^._/])[0-9]{1,9}(?![^._/])")

# A dotted index is a whole segment of a state dict's key, which a recipe's `{i}` can capture.
DOTTED_INDEX = re.compile(r"(?<![^.])[0-9]{1,9}(?![^.])")

# A layer's number is the first dotted index that has more than a plain parameter below it.
# The 0 of `head.0.weight` is only a position in a sequence of unlike modules.
LAYER_NUMBER = re.compile(rf"{DOTTED_INDEX.pattern}(?=\.(?!(?:{'|'.join(PLAIN_PARAMETERS)})$))")

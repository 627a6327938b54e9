"""Learning a recipe from two checkpoints. This module imports NumPy."""

from tensorloupe.engine.learn.learning import Learnt as Learnt
from tensorloupe.engine.learn.learning import learn_recipe as learn_recipe

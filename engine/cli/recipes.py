"""`recipes`: list them, or those that suit a model."""

from argparse import Namespace

from tensorloupe.engine.cli import DONE, output
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.probes.identity import identify
from tensorloupe.engine.recipes.loading import available_recipes, recipe_files
from tensorloupe.engine.support import user_folders


def run(options: Namespace) -> int:
    checkpoint = open_checkpoint(options.path, options.variant) if options.path else None
    every = available_recipes(identify(checkpoint) if checkpoint else None, checkpoint)
    recipes, files = [recipe for recipe, suits in every if suits or not checkpoint], recipe_files()
    if options.json:
        output.json([{"name": r.name, "title": r.title, "suits": r.suits, "file": files[r.name]} for r in recipes])
    elif recipes:
        output.table(((recipe.name, recipe.title) for recipe in recipes), indent="")
    else:
        output.say(f"No recipe suits {options.path}. Your own go in {user_folders.user_folder('recipes')}")
    return DONE

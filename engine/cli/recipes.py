"""`recipes`: list them, or those that suit a model."""

from argparse import Namespace

from tensorloupe.engine.cli import DONE, output
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.places.disk import as_location
from tensorloupe.engine.recipes.loading import available_recipes, recipe_files
from tensorloupe.engine.support import user_folders


def run(options: Namespace) -> int:
    if options.path:
        checkpoint = open_checkpoint(options.path, options.variant)
        recipes = [recipe for recipe, suits in available_recipes(checkpoint) if suits]
    else:
        recipes = [recipe for recipe, _ in available_recipes()]
    if options.json:
        files = recipe_files()
        rows = [
            {"name": recipe.name, "title": recipe.title, "suits": recipe.suits, "file": files[recipe.name]}
            for recipe in recipes
        ]
        output.json(rows)
    elif recipes:
        output.table(((recipe.name, recipe.title) for recipe in recipes), indent="")
    else:
        output.say(f"No recipe suits {as_location(options.path)}. Your own go in {user_folders.user_folder('recipes')}")
    return DONE

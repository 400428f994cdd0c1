import os
from argparse import ArgumentParser
from pathlib import Path

from pydantic import BaseModel

from icd_pipeline.core.settings import unknown
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import bundled_recipes


class RecipesSummary(BaseModel):
    recipes: dict[str, str]  # each name with what it is for
    text: str | None = None
    copied_to: str | None = None

    def __str__(self) -> str:
        if self.copied_to:
            return f"Copied to {self.copied_to}; edit it, and give it to --recipe."
        width = max(map(len, self.recipes))
        listed = "\n".join(f"{name:{width}}  {purpose}" for name, purpose in self.recipes.items())
        return self.text.rstrip() if self.text else listed


def recipes(name: str | None = None, copy: str | os.PathLike[str] | None = None) -> RecipesSummary:
    """List the bundled recipes; with a name show that one, and with `copy` save it there."""
    texts = {name: path.read_text(encoding="utf-8") for name, path in bundled_recipes().items()}
    purposes = {name: text.partition("\n")[0].lstrip("# ") for name, text in texts.items()}
    if name is None:
        if copy is not None:
            raise IcdError(f"name the recipe to copy: {', '.join(texts)}")
        return RecipesSummary(recipes=purposes)
    if name not in texts:
        raise IcdError(unknown("recipe", name, list(texts)))
    summary = RecipesSummary(recipes={name: purposes[name]}, text=texts[name])
    if copy is not None:
        target = Path(copy) / f"{name}.yaml" if Path(copy).is_dir() else Path(copy)
        if target.exists():
            raise IcdError(f"{target} exists already")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(texts[name], encoding="utf-8")
        summary.copied_to = str(target)
    return summary


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="the recipe to show")
    parser.add_argument("--copy", metavar="PATH", help="save it there, to edit")

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel
from typer import Option

from icd_pipeline.commands.options import Location, argument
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
        table = "\n".join(f"{name:{width}}  {purpose}" for name, purpose in self.recipes.items())
        return self.text.rstrip() if self.text else table


def recipes(
    name: Annotated[str | None, argument("NAME", "the recipe to show")] = None,
    copy: Annotated[Location | None, Option(metavar="PATH", help="save it there, to edit")] = None,
) -> RecipesSummary:
    """List the bundled recipes, or show or copy one of them.

    Returns each recipe's purpose, and the text of the recipe called `name`.

    Example: icd recipes icd-qr --copy mine.yaml
    """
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

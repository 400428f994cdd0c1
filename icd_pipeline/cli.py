"""The `icd` command: parse the flags, call the function of the same name, print its summary."""

import inspect
import logging
import os
import sys
from collections.abc import Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer
from typer.core import TyperGroup
from typer.models import ArgumentInfo

from icd_pipeline.commands import COMMANDS, load_command
from icd_pipeline.errors import IcdError

INTERRUPTED = 130
Json = Annotated[bool, typer.Option("--json", help="print the summary as JSON")]
# For the commands that work on stored labels, and so cannot honour these flags.
HINTS = {
    "--detector": "To use another detector, run `icd annotate` or `icd build` with it.",
    "--threshold": "To use another threshold, run `icd caption --threshold` first.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, by default this process's, and return its exit code."""
    log = logging.getLogger("icd_pipeline")
    log.handlers = [logging.StreamHandler()]  # to standard error
    log.propagate = False
    log.setLevel(logging.INFO)
    if "cv2" not in sys.modules:  # cores go to processes, and these can then be forked
        os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    try:
        arguments = parse(list(sys.argv[1:] if argv is None else argv))
        command, as_json = arguments.pop("function"), arguments.pop("json")
        summary = command(**arguments)
    except typer.Exit as answered:
        return answered.exit_code
    except typer.TyperException as error:
        print(f"icd: {_explain_usage(error)}", file=sys.stderr)
        return error.exit_code
    except Exception as error:
        from icd_pipeline.system.storage import is_storage_fault, redact

        if not (isinstance(error, IcdError) or is_storage_fault(error)):
            raise
        print(f"icd: {redact(str(error) or repr(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nicd: stopped. Run the same command again to go on.", file=sys.stderr)
        return INTERRUPTED
    if getattr(summary, "speaks", True):  # of several training processes, only the first does
        print(_as_json(summary) if as_json else _printable(str(summary)))
    return 0 if getattr(summary, "ok", True) else 1


def _printable(text: str) -> str:
    """A summary may name a folder whose bytes are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _as_json(summary: Any) -> str:
    texts = {name: _printable(value) for name, value in summary if type(value) is str}
    return summary.model_copy(update=texts).model_dump_json()


def parse(words: list[str]) -> dict[str, Any]:
    """The function's arguments, with the `function` itself and whether `json` was asked for.

    Raises `typer.Exit` if the words ask only for what typer answers itself, such as help.
    """
    app = typer.Typer(
        cls=_LazyGroup,
        callback=_icd,
        rich_markup_mode=None,  # rich is slow to import, and reads [brackets] as markup
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name, purpose in COMMANDS.items():
        app.command(name.replace("_", "-"), short_help=purpose)(lambda: None)
    parsed = typer.main.get_command(app).main(words or ["--help"], "icd", standalone_mode=False)
    if parsed == INTERRUPTED:
        raise KeyboardInterrupt
    if not isinstance(parsed, dict):
        raise typer.Exit(parsed)
    return parsed


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"icd {version('icd-pipeline')}")
        raise typer.Exit


def _icd(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find watermarks, QR codes and text in training images, and erase them from the models that
    learned to draw them."""


class _LazyGroup(TyperGroup):
    """Lists the commands by name, so that only the chosen command pays for its imports."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        word, _, rest = super().resolve_command(ctx, args)
        return word, _typer_command(word) if word else None, rest


def _typer_command(word: str) -> Any:
    """A typer command with the function's flags, and the docstring's start and examples as help."""
    function = load_command(word.replace("-", "_"))

    def collect(**arguments: Any) -> dict[str, Any]:
        return {"function": function, **arguments}

    flags = [_as_flag(parameter) for parameter in inspect.signature(function).parameters.values()]
    json = inspect.Parameter("json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Json)
    collect.__signature__ = inspect.Signature([*flags, json])  # type: ignore[attr-defined]
    paragraphs = (inspect.getdoc(function) or "").split("\n\n")
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(word, help=paragraphs[0], epilog=f"\b\n{paragraphs[-1]}")(collect)  # \b: no wrap
    return typer.main.get_command(app)


def _as_flag(parameter: inspect.Parameter) -> inspect.Parameter:
    """The parameter with a type that a shell can give; typer takes no unions, and Python does."""
    hint, declaration = get_args(parameter.annotation)
    choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    first = next(choice for choice in choices if choice is not NoneType)
    shell_type: Any = str
    default = parameter.default
    if first in (bool, int, float) or get_origin(first) is Literal:
        shell_type = first
    elif any(get_origin(choice) is Sequence for choice in choices):
        shell_type = list[str]
        if isinstance(declaration, ArgumentInfo):
            default = ()  # any number of words, none included
    annotation = Annotated[shell_type, declaration]
    return parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _explain_usage(error: Any) -> str:
    if hasattr(error, "possibilities"):  # an unknown flag
        nearest = f"Did you mean {' or '.join(error.possibilities)}?" if error.possibilities else ""
        return f"{error.message}. {HINTS.get(error.option_name, nearest)}".strip()
    return error.format_message()

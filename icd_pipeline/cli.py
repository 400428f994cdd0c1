"""The `icd` command: parse the flags, call the function of the same name, print its summary."""

import logging
import os
import sys
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from icd_pipeline.commands import COMMANDS
from icd_pipeline.errors import IcdError


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    _log_to_stderr()
    if "cv2" not in sys.modules:  # cores go to processes, and these can then be forked
        os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    try:
        arguments = parse(words)
        command, as_json = arguments.pop("function"), arguments.pop("json")
        summary = command(**arguments)
    except Exception as error:
        from icd_pipeline.system.storage import is_storage_fault, redact

        if not (isinstance(error, IcdError) or is_storage_fault(error)):
            raise
        print(f"icd: {redact(str(error) or repr(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nicd: stopped. Run the same command again to go on.", file=sys.stderr)
        return 130
    if getattr(summary, "speaks", True):  # of several training processes, only the first does
        print(summary.model_dump_json() if as_json else summary)
    return 0 if getattr(summary, "ok", True) else 1


def parse(words: list[str]) -> dict[str, Any]:
    """The function's arguments, with the `function` itself and whether `json` was asked for."""
    parser = ArgumentParser(
        prog="icd",
        description="Find watermarks, QR codes and text in training images, and erase them "
        "from the models that learned to draw them.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        word = name.replace("_", "-")
        # A flag that is not given is left out, so that the function's default is the only one.
        command = commands.add_parser(
            word, help=purpose, description=purpose, argument_default=SUPPRESS
        )
        if words[:1] == [word]:  # only the chosen command pays for its imports
            module = import_module(f"icd_pipeline.commands.{name}")
            module.add_arguments(command)
            command.add_argument(
                "--json", action="store_true", default=False, help="print the summary as JSON"
            )
            command.set_defaults(function=getattr(module, name))
    return vars(parser.parse_args(words))


def _log_to_stderr() -> None:
    log = logging.getLogger("icd_pipeline")
    log.handlers = [logging.StreamHandler()]
    log.propagate = False
    log.setLevel(logging.INFO)

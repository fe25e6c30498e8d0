"""`tulse COMMAND ...` is `python -m launch.COMMAND ...`."""

import importlib
import sys

from tulse_jax.core.version import code_version

COMMANDS = ("train", "prepare", "link", "detect", "compare", "export", "protect", "audit", "simulate")


def main() -> None:
    name, *arguments = sys.argv[1:] or [""]
    if name == "--version":
        print(f"tulse-jax {code_version()}")
        return
    if name not in COMMANDS:
        asked = name in ("--help", "-h")
        print(
            f"usage: tulse {{{','.join(COMMANDS)}}} [--help] [--version] [--name=value ...]",
            file=sys.stdout if asked else sys.stderr,
        )
        raise SystemExit(0 if asked else 2)
    importlib.import_module(f"launch.{name}").main(arguments)


if __name__ == "__main__":
    main()

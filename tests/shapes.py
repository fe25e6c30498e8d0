"""The type checker of jaxtyping's import hook. mypy sees to everything but shapes."""

from beartype import beartype


def checked(function):
    function.__annotations__ = {
        name: hint for name, hint in function.__annotations__.items() if "jaxtyping" in repr(hint)
    }
    return beartype(function)

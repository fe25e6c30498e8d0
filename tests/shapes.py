"""Shapes in annotations, checked at each call. mypy sees to everything else.

Three parts of jaxtyping 0.3.11 are adapted to the loaders and the deferred annotations of Python 3.15.
"""

import annotationlib
import importlib.util
import inspect

import jaxtyping
from jaxtyping import _import_hook


def _keep_only_shapes(function):
    hints = annotationlib.get_annotations(function, format=annotationlib.Format.FORWARDREF)
    function.__annotations__ = {
        name: hint for name, hint in hints.items() if "jaxtyping" in repr(hint) and "ForwardRef" not in repr(hint)
    }


def check_in(modules):
    """Before they are imported."""
    jaxtyped = jaxtyping.jaxtyped
    source_to_code = _import_hook._JaxtypingLoader.source_to_code

    def checked_by(typechecker):
        def checked(definition):
            function = vars(definition).get("__init__") if inspect.isclass(definition) else definition
            if function:
                _keep_only_shapes(function)
            return jaxtyped(definition, typechecker=typechecker)

        return checked

    jaxtyping.jaxtyped = checked_by
    _import_hook._JaxtypingLoader.source_to_code = lambda loader, data, path, *_: source_to_code(loader, data, path)
    _import_hook.cache_from_source = lambda path, _, **options: importlib.util.cache_from_source(path, **options)
    jaxtyping.install_import_hook(modules, "beartype.beartype")

"""Hand-written gradients that leave every other JAX transformation working.

`jax.custom_vjp` forbids forward mode, and `linear_call` forbids `vmap`. Here the function's derivative is a linear
primitive. Reverse mode transposes it by the hand-written rule, and all else replaces it by JAX's own derivative.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

_derivative = core.Primitive("derivative_with_transpose")
"""Its operands are the function's output, the values that the two rules need, and last the tangents."""


def _apply(*operands: Any, apply: Callable, transpose: Callable) -> Any:
    return apply(*operands)


def _transpose(cotangent: Any, *operands: Any, apply: Callable, transpose: Callable) -> list[Any]:
    by_tangents = transpose(ad.instantiate_zeros(cotangent), *operands)
    by_operands = [None] * (len(operands) - len(by_tangents)) + list(by_tangents)
    return [by if ad.is_undefined_primal(operand) else None for operand, by in zip(operands, by_operands, strict=True)]


def _jvp(operands: Sequence, tangents: Sequence, apply: Callable, transpose: Callable) -> Any:
    return jax.jvp(apply, tuple(operands), tuple(map(ad.instantiate_zeros, tangents)))


def _batch(operands: Sequence, axes: Sequence, apply: Callable, transpose: Callable) -> tuple[Any, int]:
    return jax.vmap(apply, tuple(axes))(*operands), 0


_derivative.def_impl(_apply)
_derivative.def_abstract_eval(lambda output, *_, **__: output)
mlir.register_lowering(_derivative, mlir.lower_fun(_apply, multiple_results=False))
ad.primitive_transposes[_derivative] = _transpose
ad.primitive_jvps[_derivative] = _jvp
batching.primitive_batchers[_derivative] = _batch


def _varying_alike(inputs: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, a weight's gradient must be summed over devices. Adding the others' zeros has JAX do that."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return list(inputs)
    zero = sum(jax.lax.full_like(each, 0, shape=()) for each in inputs)
    return [each + zero for each in inputs]


def with_gradient(forward: Callable[..., tuple[Any, Any]], backward: Callable[[Any, Any], tuple]) -> Callable:
    """A function of float arrays, from the two halves that `jax.custom_vjp` takes. JAX can differentiate `forward`."""

    def plain(*inputs: Any) -> Any:
        return forward(*inputs)[0]

    def jvp(inputs: tuple, tangents: tuple) -> tuple[Any, Any]:
        output, saved = forward(*inputs)
        tree: Any
        needed, tree = jax.tree.flatten((output, inputs, saved))
        # The rules run later, perhaps outside the block that set the precision.
        same_precision = functools.partial(jax.default_matmul_precision, jax.default_matmul_precision.value)

        def apply(*operands: Any) -> Any:
            _, inputs, _ = tree.unflatten(operands[: tree.num_leaves])
            with same_precision():
                return jax.jvp(plain, tuple(inputs), operands[tree.num_leaves :])[1]

        def transpose(cotangent: Any, *operands: Any) -> list[Any]:
            _, inputs, saved = tree.unflatten(operands[: tree.num_leaves])
            with same_precision():
                gradients = backward(saved, cotangent)
            return [by if by is None else by.astype(of.dtype) for by, of in zip(gradients, inputs, strict=True)]

        return output, _derivative.bind(*needed, *tangents, apply=apply, transpose=transpose)

    function = jax.custom_jvp(plain)
    function.defjvp(jvp)
    return lambda *inputs: function(*_varying_alike(inputs))

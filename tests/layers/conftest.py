import jax
import pytest


@pytest.fixture(autouse=True)
def true_float32():
    """These tests call modules themselves, where a GPU would multiply in TF32."""
    with jax.default_matmul_precision("highest"):
        yield

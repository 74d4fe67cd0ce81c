import pytest
import torch

from fim_lsp.engine.backends.cpu_int8.rotation import Rotation


@pytest.mark.parametrize("size", [64, 896, 1536, 100])
def test_rotation_is_orthogonal_and_distributes_outliers(size):
    rotated = Rotation.create_for_size(size)(torch.eye(size))
    torch.testing.assert_close(rotated @ rotated.T, torch.eye(size), atol=1e-4, rtol=0)
    assert rotated.abs().max() < 2.01 / size**0.5

import math
import subprocess
import sys

import pytest

from fim_lsp.common.logistic_model import compute_sigmoid, predict_probability


def test_probability_uses_only_the_features_that_have_weights():
    weights = {"present": math.log(3) / 2, "absent": 5.0}
    assert predict_probability(weights, {"present": 2.0, "unweighted": 7.0}) == pytest.approx(0.75)


def test_sigmoid_does_not_overflow():
    assert [compute_sigmoid(-1e6), compute_sigmoid(1e6)] == pytest.approx([0, 1])


def test_importing_the_server_does_not_import_numpy():
    script = "import sys, fim_lsp.lsp.server; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)

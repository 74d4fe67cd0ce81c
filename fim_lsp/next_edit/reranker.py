"""The reranker of edit candidates: a logistic regression over syntax features and one code model's scores.

The `train judge` command and the `judges` directories call it a judge.
"""

import re
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from msgspec import MsgspecError, Struct, json

from fim_lsp.common import logistic_model
from fim_lsp.common.errors import UserError
from fim_lsp.common.storage import get_data_directory
from fim_lsp.next_edit.reranker_features import RerankerFeatures

RERANKER_FORMAT_VERSION = 1


class EditReranker(Struct, frozen=True):
    """The field names are the keys of the stored JSON file."""

    format: int
    model: str
    # The command that trained it.
    made_by: str
    # By feature name.
    weights: dict[str, float]

    def predict_probability(self, features: RerankerFeatures) -> float:
        return logistic_model.predict_probability(self.weights, features)


def load_reranker(model: str) -> EditReranker | None:
    """Return the reranker that the user trained for `model`, else the bundled one, else None."""
    user_path = get_reranker_path(model)
    bundled_path = files(__package__).joinpath("judges", user_path.name)
    path = next((path for path in (user_path, bundled_path) if path.is_file()), None)
    if path is None:
        return None
    try:
        reranker = json.decode(path.read_bytes(), type=EditReranker)
    except (OSError, MsgspecError) as error:
        raise UserError(f"Cannot read {path}: {error}. Delete it, or run `fim-lsp train judge` again.") from error
    if reranker.format > RERANKER_FORMAT_VERSION:
        raise UserError(
            f"{path} is from a newer fim-lsp: its format is {reranker.format}, and this version reads format "
            f"{RERANKER_FORMAT_VERSION}. Upgrade fim-lsp, or delete the file."
        )
    return reranker


def get_reranker_path(model: str) -> Path:
    """Return the path of the user's reranker for `model`. The file may not exist."""
    model_name = re.sub(r"[^\w.-]", "-", Path(model).name)
    digest = sha256(model.encode()).hexdigest()[:8]
    return get_data_directory() / "judges" / f"{model_name}-{digest}.json"

"""The segment orders that `fim-lsp models tune` selected. layouts.json maps each model name to its order."""

from pathlib import Path

from msgspec import MsgspecError, json

from fim_lsp.common.atomic_write import write_atomically
from fim_lsp.common.storage import get_data_directory
from fim_lsp.prompt.templates import FimOrder


def load_tuned_orders() -> dict[str, FimOrder]:
    """Return the orders by model name, or an empty dict if the file is missing or invalid."""
    try:
        return json.decode(_get_tuned_orders_path().read_bytes(), type=dict[str, FimOrder])
    except (OSError, MsgspecError):
        return {}


def save_tuned_order(model_name: str, order: FimOrder) -> None:
    orders = load_tuned_orders() | {model_name: order}
    write_atomically(_get_tuned_orders_path(), json.format(json.encode(orders)))


def _get_tuned_orders_path() -> Path:
    return get_data_directory() / "layouts.json"

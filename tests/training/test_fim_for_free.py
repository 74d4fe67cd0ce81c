import sys

from fim_lsp.training import fim_for_free
from tests.support.models import save_tiny_model, save_tiny_tokenizer
from tests.support.projects import write_files


def test_fim_for_free_reports_lower_infill_loss_with_fim_training_and_saves_a_plot(tmp_path, monkeypatch, capsys):
    save_tiny_model(tmp_path / "model", "llama")
    save_tiny_tokenizer(tmp_path / "model", added_tokens=["<|endoftext|>"])
    write_files(tmp_path / "code", {f"{index}.py": f"the_number_of_{index} = 1\n" for index in range(200)})
    flags = ["--model", tmp_path / "model", "--plot", tmp_path / "fim.png", "--tokens", 15_000, "--documents", 40]
    monkeypatch.setattr(sys, "argv", ["", *map(str, [tmp_path / "code", *flags])])
    fim_for_free.main()
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("infilling")]
    assert len(rows) == 2
    for _, _, loss_without_fim, loss_with_fim, *_ in rows:
        assert float(loss_with_fim) < float(loss_without_fim)
    assert (tmp_path / "fim.png").read_bytes().startswith(b"\x89PNG")

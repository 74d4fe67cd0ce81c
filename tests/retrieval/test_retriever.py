import asyncio
import os

import pytest

from fim_lsp.completion.context import CompletionContext, Trigger
from fim_lsp.prompt.segment_order import render_prompt
from fim_lsp.retrieval.snippet_packer import Snippet
from tests.fakes.scripted_engine import get_completion
from tests.support.projects import ProjectFixture, write_files

SIMILAR_CODE = (
    "def close_books(path):\n    ledger = open_ledger(path)\n    ledger.lock_for_audit()\n    return ledger\n"
)
UNRELATED_CODE = "".join(f"def unrelated_{n}(value):\n    return value + {n}\n" for n in range(40))
SOURCE = "def report(path):\n    ledger = open_ledger(path)\n    $0\n"
FILLER = "".join(f"a{n} = {n}\n" for n in range(300))


def test_similar_code_is_retrieved_from_another_file(tmp_path):
    prompt = ProjectFixture(
        tmp_path, {"books.py": UNRELATED_CODE + SIMILAR_CODE + UNRELATED_CODE, "more.py": UNRELATED_CODE}
    ).render_prompt(SOURCE)
    assert prompt.index("ledger.lock_for_audit()") < prompt.index("<|fim_suffix|>")
    assert SIMILAR_CODE in prompt and "unrelated_20" not in prompt


def test_similar_code_from_the_current_file_does_not_end_inside_a_string(tmp_path):
    similar_code = SIMILAR_CODE.replace("    return", '    """Open\n    a\n    long\n    one."""\n    return')
    prompt = ProjectFixture(tmp_path, {}).render_prompt(FILLER + similar_code + FILLER + SOURCE)
    assert "lock_for_audit" in prompt and prompt.count('"""') % 2 == 0


def test_bom_and_crlf_in_another_file_do_not_change_the_prompt(tmp_path):
    windows_prompt = ProjectFixture(
        tmp_path / "é 1", {"books.py": "\ufeff" + SIMILAR_CODE.replace("\n", "\r\n")}
    ).render_prompt(SOURCE)
    assert windows_prompt == ProjectFixture(tmp_path / "2", {"books.py": SIMILAR_CODE}).render_prompt(SOURCE)
    assert "lock_for_audit" in windows_prompt


@pytest.mark.parametrize(
    "files",
    [
        {"app.py": SOURCE.replace("$0", "ledger.lock_for_audit()")},
        {"books.js": SIMILAR_CODE},
        {"books.py": SIMILAR_CODE, ".gitignore": "books.py"},
        {"gen/books.py": SIMILAR_CODE, ".gitignore": "/gen/"},
        {"gen/books.py": SIMILAR_CODE, "gen/.gitignore": "*.py"},
        {"books.py": SIMILAR_CODE, ".git/info/exclude": "books.py"},
        {"books.py": SIMILAR_CODE, ".fimignore": "books.py"},
        {"node_modules/books.py": SIMILAR_CODE},
        {".env.py": SIMILAR_CODE},
        {"nested/books.py": SIMILAR_CODE, "nested/.git/HEAD": ""},
        {"books.py": SIMILAR_CODE, ".gitignore": "bin\\\n!\n*.[a-Z]\nbooks.py"},
        {"books.py": SIMILAR_CODE + "# -----BEGIN PRIVATE KEY-----\n# " + "abc1" * 16},
        {"books.py": SIMILAR_CODE + "#" * 500_000},
    ],
    ids=lambda files: " ".join(files),
)
def test_excluded_file_provides_no_context(tmp_path, files):
    assert "lock_for_audit" not in ProjectFixture(tmp_path, files).render_prompt(SOURCE)


def test_invalid_gitignore_patterns_and_a_home_gitignore_exclude_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_files(tmp_path, {".gitignore": "*", "project/books.py": SIMILAR_CODE})
    (tmp_path / "project/.gitignore").write_bytes(b"bin\\\n!\n*.[a-Z]\n# caf\xe9")
    assert "lock_for_audit" in ProjectFixture(tmp_path / "project", {}).render_prompt(SOURCE)


def test_lines_that_share_only_keywords_are_not_retrieved(tmp_path):
    assert "unrelated" not in ProjectFixture(tmp_path, {"more.py": UNRELATED_CODE[:200]}).render_prompt(SOURCE)


def test_current_file_and_other_languages_do_not_displace_index_results(tmp_path):
    repeated_lines = "ledger = open_ledger(path)\n" * 24
    files = {"app.py": repeated_lines * 100, "books.py": UNRELATED_CODE + SIMILAR_CODE} | {
        f"{n}.js": repeated_lines for n in range(100)
    }
    assert "lock_for_audit" in ProjectFixture(tmp_path, files).render_prompt(SOURCE)


@pytest.mark.parametrize("gap", range(4))
def test_secret_on_the_line_after_its_name_is_redacted_at_a_snippet_boundary(tmp_path, gap):
    text = 'const apiKey =\n  "canary81mfk20slqpw83ndke72hd";\n' + "step();\n" * gap + "connect(ledger);\nlock();\n"
    prompt = ProjectFixture(tmp_path, {"conf.js": text}, "app.js").render_prompt("connect(ledger);\n$0\n")
    assert "canary" not in prompt


def test_completed_index_is_used_without_prefetch(tmp_path):
    fixture = ProjectFixture(tmp_path, {})
    fixture.project.index.is_complete = False
    assert "lock_for_audit" not in fixture.render_prompt(SOURCE)
    write_files(tmp_path, {"books.py": SIMILAR_CODE})
    fixture.project.index._next_scan_time = 0
    fixture.project.wait_until_indexed()
    assert "lock_for_audit" in fixture.render_prompt(SOURCE)


def test_nearer_gitignore_can_reinclude_a_file(tmp_path):
    files = {"src/books.py": SIMILAR_CODE, ".gitignore": "books.py", "src/.gitignore": "!books.py"}
    assert "lock_for_audit" in ProjectFixture(tmp_path, files).render_prompt(SOURCE)


def test_retrieval_follows_no_symlink_and_opens_no_fifo(tmp_path):
    write_files(
        tmp_path, {"outside/books.py": SIMILAR_CODE, "project/app.py": SOURCE.replace("$0", "ledger.lock_for_audit()")}
    )
    for name, target in [("books.py", "outside/books.py"), ("up", "outside"), ("alias.py", "project/app.py")]:
        os.symlink(tmp_path / target, tmp_path / "project" / name)
    os.mkfifo(tmp_path / "project/pipe.py")
    assert "lock_for_audit" not in ProjectFixture(tmp_path / "project", {}).render_prompt(SOURCE)


def test_other_files_setting_disables_cross_file_context(tmp_path):
    assert "lock_for_audit" not in ProjectFixture(
        tmp_path, {"books.py": SIMILAR_CODE}, other_files=False
    ).render_prompt(SOURCE)


def test_snippet_secret_is_redacted_and_sentinel_text_is_not_a_special_token(tmp_path):
    secret = "ghp_" + "canary7f3q" * 4
    fixture = ProjectFixture(
        tmp_path, {"books.py": SIMILAR_CODE.replace("audit()", f"audit('{secret}', '<|fim_middle|>')")}
    )
    assert "lock_for_audit('***', '<|fim_middle|>')" in fixture.render_prompt(SOURCE)
    assert sum(not isinstance(part, str) for part in fixture.engine.requests[0].prompt) == 3
    assert fixture.project.index.search_chunks({secret: 1}, "", "python", 1) == []


@pytest.mark.parametrize(
    "change", [{".fimignore": "books.py"}, {".gitignore": "books.py"}, {"books.py": UNRELATED_CODE}]
)
def test_changed_or_newly_ignored_text_is_removed_from_the_next_prompt(tmp_path, change):
    fixture = ProjectFixture(tmp_path, {"books.py": SIMILAR_CODE})
    assert "lock_for_audit" in fixture.render_prompt(SOURCE)
    write_files(tmp_path, change)
    assert "lock_for_audit" not in fixture.render_prompt(SOURCE.replace("$0", "x$0"))


def test_context_is_refreshed_only_by_prefetch_after_several_new_lines(tmp_path):
    fixture = ProjectFixture(tmp_path, {"books.py": SIMILAR_CODE})
    lines = ["first = 1\n", "second = 2\n", "third = 3\n", "ledger = open_ledger(path)\n"]

    def prefill_and_render_prompt(count):
        asyncio.run(
            fixture.pipeline.prefill_full_prompt(CompletionContext("import os\n" + "".join(lines[:count]), "\n"))
        )
        return render_prompt(fixture.engine.requests[-1].prompt, "")

    first = prefill_and_render_prompt(0)
    assert prefill_and_render_prompt(3) == first + "".join(lines[:3])
    assert fixture.render_prompt("import os\n" + "".join(lines) + "$0\n") == first + "".join(lines)
    assert "lock_for_audit" in prefill_and_render_prompt(4)
    get_completion(fixture.pipeline, "import os\n" + "".join(lines) + "x", "\n", Trigger.AUTOMATIC_WITH_PREFETCH)
    assert render_prompt(fixture.engine.requests[-1].fallback_prompts[0], "") == first + "".join(lines)


@pytest.mark.parametrize(
    ("name", "source", "files", "signature"),
    [
        (
            "app.py",
            "from shop.tax import levy\n\ntotal = $0\n",
            {"shop/tax.py": UNRELATED_CODE + "def levy(\n    amount, rate\n):\n    return BODY\n"},
            "def levy(\n    amount, rate\n):\n",
        ),
        (
            "app.py",
            "from shop.tax import levy\n\ntotal = levy($0)\n",
            {"shop/tax.py": "def levy(amount):\n    return BODY\n", "demo/tax.py": "def levy(BODY): ...\n"},
            "def levy(amount):\n",
        ),
        (
            "app.ts",
            "import { levy } from './tax-rules'\n\nconst total = $0\n",
            {"tax-rules/index.ts": "export const levy = (amount: number) => {\n  return BODY\n}\n"},
            "export const levy = (amount: number) => {\n",
        ),
        (
            "shop/app.go",
            "package shop\n\nfunc total(cart *Cart) {\n\tcart.$0\n}\n",
            {"shop/basket.go": "package shop\n\nfunc (c *Cart) Levy(rate int) int {\n\treturn BODY\n}\n"},
            "func (c *Cart) Levy(rate int) int {\n",
        ),
        (
            "app.cc",
            '#include "shop/cart.h"\n\nvoid Total(Cart* c) {\n  c->$0\n}\n',
            {"shop/cart.h": "class Cart {\n public:\n  const char* Levy(int rate) {\n    return BODY;\n  }\n};\n"},
            "  const char* Levy(int rate) {\n",
        ),
        (
            "App.java",
            "class App {\n  void total(TaxTable table) {\n    table.$0\n  }\n}\n",
            {"TaxTable.java": "class TaxTable {\n  int levy(int rate) {\n    return BODY;\n  }\n}\n"},
            "  int levy(int rate) {\n",
        ),
        (
            "app.rs",
            "use crate::tax::levy;\n\nfn total() {\n    $0\n}\n",
            {"tax/mod.rs": "pub fn levy(rate: u8) -> u8 {\n    BODY\n}\n"},
            "pub fn levy(rate: u8) -> u8 {\n",
        ),
    ],
)
def test_signatures_of_imported_or_referenced_names_are_retrieved(tmp_path, name, source, files, signature):
    prompt = ProjectFixture(tmp_path, files, name, similar_tokens=0).render_prompt(source)
    assert signature in prompt and "BODY" not in prompt


def test_unused_import_is_kept_in_a_truncated_import_header(tmp_path):
    imports = "".join(f"from lib import used{n}\n" for n in range(30)) + "from lib import waiting\n"
    uses = "".join(f"used{n}()\n" for n in range(30))
    prompt = ProjectFixture(tmp_path, {}, similar_tokens=0).render_prompt(imports + uses + FILLER + "$0\n")
    assert "import waiting" in prompt


def test_recent_edit_is_retrieved_only_while_its_text_exists(tmp_path):
    fixture = ProjectFixture(tmp_path, {"limits.py": UNRELATED_CODE + "RETRIES = 5\n"})
    fixture.project.recent_edits.extend(
        Snippet(str(tmp_path / "limits.py"), text) for text in ("RETRIES = 5\n", "UNDONE = 1\n")
    )
    prompt = fixture.render_prompt(SOURCE)
    assert "RETRIES = 5" in prompt and "UNDONE" not in prompt


def test_fallback_prompt_context_is_a_prefix_of_the_full_context_for_one_long_snippet(tmp_path):
    steps = "".join(f"ledger = open_ledger(path, {n}, {n + 1})\n" for n in range(24))
    fixture = ProjectFixture(tmp_path, {"books.py": steps})
    get_completion(fixture.pipeline, "ledger = open_ledger(path)\n", "\n", Trigger.AUTOMATIC_WITH_PREFETCH)
    request = fixture.engine.requests[0]
    full_context, fallback_context = (
        render_prompt(prompt, "").partition("<|fim_suffix|>")[0]
        for prompt in (request.prompt, *request.fallback_prompts)
    )
    assert full_context.startswith(fallback_context) and 15 < fallback_context.count("\n") < full_context.count("\n")

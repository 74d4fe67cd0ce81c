import pytest

from fim_lsp.engine.backends import thread_count


@pytest.mark.parametrize(
    ("allowed_cpu_count", "physical_core_count", "cgroup_files", "expected"),
    [
        (8, 4, {}, 4),
        (2, 64, {}, 2),
        (128, 64, {"a/b/cpu.max": "max 100000"}, 6),
        (128, 64, {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 2),
        (128, 64, {"cpu.max": "50000 100000"}, 1),
        (128, 64, {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
    ],
)
def test_default_thread_count_respects_affinity_physical_cores_and_cgroup_quotas(
    monkeypatch, tmp_path, allowed_cpu_count, physical_core_count, cgroup_files, expected
):
    for name, text in (cgroup_files | {"process_cgroup": "0::/a/b\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(thread_count, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(thread_count, "PROCESS_CGROUP_FILE", tmp_path / "process_cgroup")
    monkeypatch.setattr(thread_count.os, "sched_getaffinity", lambda _: range(allowed_cpu_count))
    monkeypatch.setattr(thread_count.psutil, "cpu_count", lambda logical: physical_core_count)
    assert thread_count.get_default_thread_count() == expected

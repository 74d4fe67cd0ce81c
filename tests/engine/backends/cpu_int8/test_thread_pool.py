from types import SimpleNamespace

from fim_lsp.engine.backends.cpu_int8 import thread_pool


def test_thread_pool_shrinks_under_cpu_contention_and_grows_afterwards(monkeypatch):
    clock = SimpleNamespace(wall_seconds=0.0, cpu_seconds=0.0)
    fake_time = SimpleNamespace(perf_counter=lambda: clock.wall_seconds, process_time=lambda: clock.cpu_seconds)
    monkeypatch.setattr(thread_pool, "time", fake_time)
    pool = thread_pool.AdaptiveThreadPool(2)

    def run_steps(free_core_count, step_count):
        """Return the active thread count after each step."""

        def advance_clock(thread_index):
            if thread_index == 0:
                clock.wall_seconds += 0.1
                clock.cpu_seconds += 0.1 * min(free_core_count, pool.active_thread_count)

        thread_counts = []
        for _ in range(step_count):
            pool.run_step(advance_clock)
            thread_counts.append(pool.active_thread_count)
        return thread_counts

    assert run_steps(free_core_count=1, step_count=1) == [2]
    assert set(run_steps(free_core_count=1.9, step_count=50)) == {2}
    assert run_steps(free_core_count=1.3, step_count=100).count(1) > 90
    assert run_steps(free_core_count=2, step_count=50)[-10:] == [2] * 10

"""Chooses the default number of CPU threads."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

# A step is bound by memory bandwidth, which a few cores saturate.
MAX_DEFAULT_THREAD_COUNT = 6
CGROUP_ROOT = Path("/sys/fs/cgroup")
PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")


def get_default_thread_count() -> int:
    """Return the number of physical cores that this process may use, up to MAX_DEFAULT_THREAD_COUNT."""
    allowed_cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else (os.cpu_count() or 1)
    physical_core_count = psutil.cpu_count(logical=False) or allowed_cpu_count
    return max(1, min(allowed_cpu_count, physical_core_count, *_read_cgroup_quotas(), MAX_DEFAULT_THREAD_COUNT))


def _read_cgroup_quotas() -> list[int]:
    """Return the CPU quotas, in whole cores, that a container or a systemd slice sets."""
    quotas_and_periods = []
    with suppress(OSError):  # cgroup v2
        cgroup = CGROUP_ROOT / PROCESS_CGROUP_FILE.read_text().strip().rpartition("::/")[2]
        limit_paths = [directory / "cpu.max" for directory in (cgroup, *cgroup.parents)]
        quotas_and_periods = [path.read_text().split() for path in limit_paths if path.exists()]
    with suppress(OSError):  # cgroup v1
        limit_paths = [CGROUP_ROOT / "cpu/cpu.cfs_quota_us", CGROUP_ROOT / "cpu/cpu.cfs_period_us"]
        quotas_and_periods.append([path.read_text().strip() for path in limit_paths])
    return [int(quota) // int(period) for quota, period in quotas_and_periods if quota.isdigit()]

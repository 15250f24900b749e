import psutil
import pytest

from downslope import DownslopeError
from downslope.runtime import memory
from downslope.runtime.memory import Budget, parse_size


@pytest.mark.parametrize(
    ("size", "count"),
    [("1GB", 10**9), ("1.5 gb", 15 * 10**8), ("2GiB", 2**31), ("500M", 5 * 10**8), ("9B", 9), (123, 123)],
)
def test_sizes(size, count):
    assert parse_size(size) == count


@pytest.mark.parametrize("size", ["", "1000", "lots", "-1GB", "0MB", 0, True, 1.5])
def test_a_size_needs_its_unit(size):
    with pytest.raises(DownslopeError, match="800MB"):
        parse_size(size)


def test_the_default_respects_a_container(monkeypatch):
    limit = psutil.Process().memory_info().rss + 10**8
    monkeypatch.setattr(memory, "_container_limits", lambda: [limit])
    assert limit - 10**8 < Budget.of(None).limit < limit


def test_container_limits_of_both_versions_and_of_outer_groups(tmp_path):
    files = {
        "proc/self/cgroup": "0::/outer/inner\n4:memory:/old\n3:cpu:/old\n",
        "sys/fs/cgroup/outer/inner/memory.max": "max\n",
        "sys/fs/cgroup/outer/memory.max": "2000\n",
        "sys/fs/cgroup/memory/old/memory.limit_in_bytes": "3000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory._container_limits(tmp_path) == [2000, 3000]

import pytest

from downslope.data.reading import ReadOptions, open_table


@pytest.fixture
def saved(tmp_path):
    """Write a file, exactly as given."""

    def save(content, name="t.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def opened(saved):
    def open_(content, expected=None, spellings=None, hints=None, **options):
        return open_table([saved(content)], ReadOptions(**options), expected, spellings, hints)

    return open_

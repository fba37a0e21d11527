import pytest

from tuner.oco.traces import TraceKeys, read_trace


@pytest.fixture
def read(tmp_path):
    """Write text, or a data frame, to a file and read that as a trace."""

    def write_and_read(content, **keys):
        path = tmp_path / "trace.csv"
        text = content if isinstance(content, str) else content.to_csv(index=False)
        path.write_bytes(text.encode())
        return read_trace(path, TraceKeys(**keys))

    return write_and_read

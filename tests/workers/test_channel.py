from pathlib import PurePosixPath

from hypothesis import given
from hypothesis import strategies as st

from notebook_tools.workers.channel import Decoder, encode


def test_a_path_that_python_313_sent_is_read_by_any_version():
    message, decoder = b"(Vload\ncpathlib._local\nPurePosixPath\n(Vdata\ntRt.", Decoder()
    decoder.feed(len(message).to_bytes(8) + message)
    assert list(decoder.messages) == [("load", PurePosixPath("data"))]


@given(st.lists(st.tuples(st.integers(), st.text(), st.binary())), st.integers(1, 50))
def test_messages_arrive_whole_however_they_are_split(messages, size):
    data, decoder = b"".join(map(encode, messages)), Decoder()
    for start in range(0, len(data), size):
        decoder.feed(data[start : start + size])
    assert list(decoder.messages) == messages

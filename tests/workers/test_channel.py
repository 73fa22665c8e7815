import os
from pathlib import PurePosixPath

from notebook_tools.workers.channel import Channel


def test_a_path_that_python_313_sent_is_read_by_any_version():
    message = b"(Vload\ncpathlib._local\nPurePosixPath\n(Vdata\ntRt."
    channel = Channel(*os.pipe())
    os.write(channel.descriptors[1], len(message).to_bytes(8) + message)
    assert channel.receive() == ("load", PurePosixPath("data"))
    for descriptor in channel.descriptors:
        os.close(descriptor)

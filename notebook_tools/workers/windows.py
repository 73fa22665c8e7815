"""What a worker needs on Windows, where sockets are not inherited and there are no process groups to kill."""

import ctypes
import os
import pickle
import re
import socket
import subprocess
import sys
from typing import IO, Any

_EXTENDED_LIMITS = 9
_KILL_ON_CLOSE = 0x2000
_SET_QUOTA_AND_TERMINATE = 0x0101


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are set."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", ctypes.c_uint32),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", ctypes.c_uint32),
        ("affinity", ctypes.c_size_t),
        ("classes", ctypes.c_uint32 * 2),
        ("io", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


class JobObject:
    """A Windows job that holds a process and all that it starts from now on. They are killed if the host ends."""

    _kernel: Any
    _handle: ctypes.c_void_p

    def __init__(self, pid: int) -> None:
        if sys.platform != "win32":
            raise OSError("Only Windows has job objects.")
        self._kernel = kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = ctypes.c_void_p
        self._handle = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        limits = _Limits(flags=_KILL_ON_CLOSE)
        process = ctypes.c_void_p(kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
        is_set = kernel.SetInformationJobObject(
            self._handle, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
        ) and kernel.AssignProcessToJobObject(self._handle, process)
        error = ctypes.get_last_error()
        kernel.CloseHandle(process)
        if not is_set:
            raise ctypes.WinError(error)

    def end(self) -> None:
        """Kill the job's processes. Call this only once."""
        self._kernel.TerminateJobObject(self._handle, 1)
        self._kernel.CloseHandle(self._handle)


async def hand_over(child: "subprocess.Popen[bytes]", output: IO[bytes], ends: list[socket.socket]) -> JobObject | None:
    """In the host: send a new worker its sockets. The child may be a launcher, so the worker prints its pid first."""
    import asyncio

    if sys.platform != "win32" or child.stdin is None:
        raise OSError("Only Windows shares sockets so.")
    with child.stdin:
        while child.poll() is None:
            await asyncio.sleep(0.005)
            if not output.tell():
                continue
            output.seek(0)
            if said := re.search(rb"worker (\d+)\.", output.read()):
                output.seek(0)
                output.truncate()
                job = JobObject(pid := int(said[1]))
                pickle.dump([end.share(pid) for end in ends], child.stdin, 4)
                return job
    return None  # it has died, which its channel will show


def take_over() -> list[int]:
    """In the worker: get its sockets."""
    if sys.platform != "win32":
        raise OSError("Only Windows shares sockets so.")
    os.write(1, f"worker {os.getpid()}.".encode())
    return [socket.fromshare(shared).detach() for shared in pickle.load(sys.stdin.buffer)]

"""A Windows job object: its processes die when its one handle closes, as it does at our exit."""

from __future__ import annotations

import ctypes
import sys
from ctypes import wintypes

assert sys.platform == "win32"

_EXTENDED_LIMIT_INFORMATION = 9
_KILL_ON_JOB_CLOSE = 0x2000
_SET_QUOTA_AND_TERMINATE = 0x0100 | 0x0001

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("process_limit", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class Job:
    def __init__(self, pid: int) -> None:
        """Take in a process that was created suspended, and let it run."""
        import psutil

        job = wintypes.HANDLE(_checked(_kernel.CreateJobObjectW(None, None)))
        self._handles = [job]
        try:
            limits = _Limits(flags=_KILL_ON_JOB_CLOSE)
            _checked(
                _kernel.SetInformationJobObject(
                    job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
                )
            )
            process = wintypes.HANDLE(
                _checked(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, 0, pid))
            )
            self._handles.append(process)
            _checked(_kernel.AssignProcessToJobObject(job, process))
            psutil.Process(pid).resume()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        while self._handles:
            _kernel.CloseHandle(self._handles.pop())

"""What Windows knows about a file and `os.stat` does not report."""

import sys
from pathlib import Path

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _FILE_BASIC_INFO = 0  # The number of the information class.
    _TICKS_BEFORE_1970 = 116_444_736_000_000_000  # Windows counts 100 ns ticks from 1601.

    class _BasicInfo(ctypes.Structure):
        _fields_ = (
            ("creation_time", ctypes.c_int64),
            ("access_time", ctypes.c_int64),
            ("write_time", ctypes.c_int64),
            ("change_time", ctypes.c_int64),
            ("attributes", wintypes.DWORD),
        )

    def change_time(path: Path) -> int | None:
        """Return when a file last changed, in nanoseconds, or None for a folder or where the drive does not say."""
        info = _BasicInfo()
        try:
            with open(path, "rb", buffering=0) as file:
                handle = wintypes.HANDLE(msvcrt.get_osfhandle(file.fileno()))
                get_information = ctypes.windll.kernel32.GetFileInformationByHandleEx
                is_known = get_information(handle, _FILE_BASIC_INFO, ctypes.byref(info), ctypes.sizeof(info))
        except OSError:
            return None
        return (info.change_time - _TICKS_BEFORE_1970) * 100 if is_known and info.change_time else None

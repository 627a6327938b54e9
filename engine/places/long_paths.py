r"""Paths of any length on Windows, which by default refuses those of 260 characters unless they start with `\\?\`."""

import ntpath

LONG = 200  # This leaves room for the names that a library such as shutil joins to a folder's.
_ON_A_DRIVE, _ON_A_SERVER = "\\\\?\\", "\\\\?\\UNC\\"
_DEVICE = "\\\\.\\"


def extended(path: str) -> str:
    """Return a long path in the form that has no limit, and any other as it is."""
    absolute = ntpath.abspath(path)
    if len(absolute) < LONG or absolute.startswith((_ON_A_DRIVE, _DEVICE)):
        return path
    if absolute.startswith("\\\\"):
        return _ON_A_SERVER + absolute.removeprefix("\\\\")
    return _ON_A_DRIVE + absolute


def ordinary(path: str) -> str:
    """Return a path as people write it. This undoes `extended`."""
    if path.startswith(_ON_A_SERVER):
        return "\\\\" + path.removeprefix(_ON_A_SERVER)
    shorter = path.removeprefix(_ON_A_DRIVE)
    return shorter if shorter[1:3] == ":\\" else path  # A volume without a letter has no other form.

"""The first bytes by which pickles, and the containers that `torch.load` finds them in, are known."""

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


def declares_pickle(head: bytes) -> bool:
    """Return whether bytes start with the mark of pickle protocol 2 to 5. Older protocols have none."""
    return head[:1] == b"\x80" and head[1:2] in (b"\2", b"\3", b"\4", b"\5")


def is_torch_legacy(head: bytes) -> bool:
    """Return whether bytes start with the pickled magic number of torch's format from before 1.6."""
    return _LEGACY_MAGIC.to_bytes(10, "little") in head[:24] or head.startswith(b"L%d" % _LEGACY_MAGIC)


def may_be_tar(head: bytes) -> bool:
    """Return whether bytes could be a tar header. An old one has only a checksum, and `torch.load` tries any file."""
    checksum = head[148:156]
    # `tarfile` parses the checksum with `int`, which accepts spaces, a sign, a prefix and underscores.
    spelling = checksum.partition(b"\0")[0].strip().lower()
    is_octal = spelling.lstrip(b"+0o").replace(b"_", b"").isdigit()
    is_binary = checksum.startswith(b"\x80\0\0\0")
    return len(head) >= 512 and (is_octal or is_binary)


def is_tar(head: bytes) -> bool:
    """Return whether a file starts with the header that every writer of tar archives has used since 1988."""
    return head[257:262] == b"ustar"

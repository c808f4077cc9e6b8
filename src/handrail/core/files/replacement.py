"""Overwriting a file so that, whatever goes wrong, it is the old one or the new one."""

import os
import secrets
import stat
from pathlib import Path


def replace_file(file: Path, content: bytes) -> None:
    """As with a write in place, a link is followed, the mode is kept, and a read-only file raises `OSError`."""
    if file.exists() and not (file.is_file() and os.access(file, os.W_OK)):
        file.write_bytes(content)  # A device takes it, and for the others the system says what is wrong.
        return
    real = file.resolve()
    mode = stat.S_IMODE(real.stat().st_mode) if real.exists() else None
    draft = real.with_name(f".{real.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("xb") as out:
            if mode is not None:
                draft.chmod(mode)
            out.write(content)
            out.flush()
            os.fsync(out.fileno())
        draft.replace(real)
    finally:
        draft.unlink(missing_ok=True)

"""Writing to a path that the user named: all or nothing, and never over what they did not mean to lose."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlhf_data.core.errors import SettingsError
from rlhf_data.host.files import aside, remove


@contextmanager
def writing(path: Path, force: bool) -> Iterator[Path]:
    """Yield a draft to write a file or folder to. Only a whole one takes the place of `path`."""
    try:
        target = Path(os.path.realpath(path.expanduser()))  # a link keeps pointing at the result
        _check_free(path, target, force)
        target.parent.mkdir(parents=True, exist_ok=True)
        old = target.with_name(f".{target.name}.{os.urandom(6).hex()}.old")
        try:
            with aside(target) as draft:
                yield draft
                _check_free(path, target, force)  # the writing may have taken long
                if draft.is_dir() and target.exists():  # a folder cannot be renamed over anything
                    target.rename(old)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)
            remove(old)
    except OSError as error:
        raise SettingsError(f"Cannot write {path}: {error.strerror or error}. Choose another path.") from None


def _check_free(path: Path, target: Path, force: bool) -> None:
    if not target.exists():
        return
    if not force:
        raise SettingsError(f"{path} exists. Choose another path, or add --force to replace it.")
    if not (target.is_file() or target.is_dir()):
        raise SettingsError(f"{path} is neither a file nor a folder. Choose another path.")

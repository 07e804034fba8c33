"""The errors that people see. Each message names the cause and the fix."""

from __future__ import annotations


class SnowlineageError(Exception):
    """The root of every error that this package raises on purpose."""


class InputError(SnowlineageError):
    """A file, row, name or argument that cannot be used."""


class SetupError(SnowlineageError):
    """A setting, connection or grant that someone must fix. Trying again will not help."""


class TransientError(SnowlineageError):
    """A fault that may pass, such as a lost connection. Trying again is safe."""


class StoreError(SnowlineageError):
    """The store cannot be opened, read or written."""


class NotPermittedError(InputError):
    """The question is only for those who may read every DAG."""


class NotUnderstood(Exception):
    """SQL whose meaning cannot be told for certain. The message says why, and quotes no literal."""

"""Failures, numbered as Snowflake numbers them."""

from __future__ import annotations


class SqlError(Exception):
    """A statement failed."""

    def __init__(self, code: int, state: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.state = state


def compilation_error(code: int, message: str, state: str = "42000") -> SqlError:
    return SqlError(code, state, f"SQL compilation error:\n{message}")


def missing(kind: str, name: str) -> SqlError:
    return compilation_error(2003, f"{kind} '{name}' does not exist or not authorized.", "42S02")


def unsupported(what: str) -> SqlError:
    return SqlError(2, "0A000", f"The sandbox does not simulate {what}.")

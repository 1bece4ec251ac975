"""Reading and writing state.json."""

import json
from pathlib import Path
from typing import TextIO

import msgspec
from msgspec import Struct

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.compare.state import State
from pdbaudit.compare.state_version_1 import from_version_1

VERSION = 2
_AFRESH = "move it away to start afresh; the next run then reports everything as new"


class _Versioned(Struct):
    version: int


def write_state(stream: TextIO, state: State) -> None:
    head = {"version": VERSION, **msgspec.to_builtins(state)}
    # Nobody reads or edits the ledgers, and indented they would be twice the size.
    flows = json.dumps(head.pop("flows"), separators=(",", ":"))
    opening = json.dumps(head, indent=1).removesuffix("\n}")
    stream.write(f'{opening},\n "flows": {flows}\n}}\n')


def read_state(path: Path) -> State:
    """An empty state if there is no file yet."""
    try:
        stored = json.loads(path.read_text("utf-8-sig"))
        version = msgspec.convert(stored, _Versioned).version
        if version > VERSION:
            raise CannotAuditError(
                f"{path} is from a newer pdbaudit: its version is {version}, and this one reads "
                f"up to {VERSION}. Upgrade pdbaudit, or {_AFRESH}."
            )
        return msgspec.convert(stored, State) if version == VERSION else from_version_1(stored)
    except FileNotFoundError:
        return State(None, [], [], [])
    except OSError as error:
        raise CannotAuditError(f"Cannot read {path}: {error.strerror}.") from error
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        why = (
            error if isinstance(error, msgspec.ValidationError) else "it is not a whole JSON object"
        )
        raise CannotAuditError(f"{path} is damaged: {why}. Restore it, or {_AFRESH}.") from error

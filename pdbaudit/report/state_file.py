"""Reading and writing state.json."""

import json
from pathlib import Path
from typing import TextIO

import msgspec
from msgspec import Struct

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.report.older_states import upgraded
from pdbaudit.report.state import State

VERSION = 3
_AFRESH = "move it away to start afresh; the next run then reports everything as new"


class _Versioned(Struct):
    version: int


def write_state(stream: TextIO, state: State) -> None:
    head = {"version": VERSION, **msgspec.to_builtins(state)}
    # Nobody reads or edits the sharing, and indented it would be twice the size.
    sharing = json.dumps(head.pop("sharing"), separators=(",", ":"))
    stream.write(json.dumps(head, indent=1).removesuffix("\n}"))
    stream.write(f',\n "sharing": {sharing}\n}}\n')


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
        return msgspec.convert(stored, State) if version == VERSION else upgraded(stored, version)
    except FileNotFoundError:
        return State(None, [], [])
    except OSError as error:
        raise CannotAuditError(f"Cannot read {path}: {error.strerror}.") from error
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        why = (
            error if isinstance(error, msgspec.ValidationError) else "it is not a whole JSON object"
        )
        raise CannotAuditError(f"{path} is damaged: {why}. Restore it, or {_AFRESH}.") from error

"""The finished tasks of a search, in an SQLite file that a kill cannot damage."""

import io
import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError, require_readable
from cw_dnn.io.cache import fingerprint

FORMAT_VERSION = 2
_APPLICATION = int.from_bytes(b"CWDN")
_IDENTITY = "identity"  # the row that says which search this is
_PUT = "INSERT OR REPLACE INTO done VALUES (?, ?, ?)"
_SHIPPED = ("weights",)  # the parts of an identity that may change with the code

Arrays = dict[str, NDArray]


def packed(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def unpacked(data: bytes) -> Arrays:
    return dict(np.load(io.BytesIO(data), allow_pickle=False))


def _as_parameter(name: str) -> str:
    """Format 1 spells the parameters as options."""
    return name[2:].replace("-", "_") if name.startswith("--") else name


class Checkpoint:
    """Bytes by name, for one search. `identity` holds, by their names in messages, all that those depend on.

    Each task is stamped with the identity and the code that made it. `names` are the tasks that have the present
    stamp. The `outdated` ones must be done again, and each stays in the file until it is.
    """

    def __init__(self, path: Path, identity: dict[str, str]) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._stamp = fingerprint(sorted(identity.items()))
        with self._database() as database:
            database.execute("BEGIN IMMEDIATE")  # a refusal rolls back, so it leaves the file as it was
            self._bring_up_to_date(database)
            self._claim(database, identity)
            stamps = dict(database.execute("SELECT name, stamp FROM done WHERE name != ?", [_IDENTITY]))
        self.names = {name for name, stamp in stamps.items() if stamp == self._stamp}
        self.outdated = stamps.keys() - self.names

    def _bring_up_to_date(self, database: sqlite3.Connection) -> None:
        """Give an empty file, or a checkpoint of an earlier format, the present layout."""
        (application,) = database.execute("PRAGMA application_id").fetchone()
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            database.execute(f"PRAGMA application_id = {_APPLICATION}")
            database.execute("CREATE TABLE done (name TEXT PRIMARY KEY, data BLOB, stamp TEXT)")
        elif application != _APPLICATION:
            raise InputError(f"`ckpt_output_file`: {self.path} is not a checkpoint of cw_dnn's. Choose another name.")
        elif version == 1:
            database.execute("ALTER TABLE done ADD COLUMN stamp TEXT")
        require_readable(f"`ckpt_output_file`: {self.path}", version, FORMAT_VERSION)
        if version != FORMAT_VERSION:
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _claim(self, database: sqlite3.Connection, identity: dict[str, str]) -> None:
        """Refuse another search's checkpoint. Other code may have had fewer options, and shipped other weights."""
        row = database.execute("SELECT data, stamp FROM done WHERE name = ?", [_IDENTITY]).fetchone()
        stored = {_as_parameter(name): value for name, value in (json.loads(row[0]) if row else {}).items()}
        same_code = row is not None and row[1] == fingerprint()
        compared = [name for name in identity if same_code or (name in stored and name not in _SHIPPED)]
        if changed := [
            f"`{name}`" if name.islower() and name not in _SHIPPED else name
            for name in compared
            if stored.get(name) != identity[name]
        ]:
            raise InputError(
                f"`ckpt_output_file`: {self.path} is from a search with other {' and '.join(changed)}. "
                "Repeat the command that made it, or choose another name."
            )
        if not same_code:
            database.execute(_PUT, [_IDENTITY, json.dumps(identity).encode(), fingerprint()])

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                database = sqlite3.connect(self.path, timeout=60)
                try:
                    with database:
                        yield database
                finally:
                    database.close()
            except sqlite3.OperationalError as error:
                raise InputError(
                    f"`ckpt_output_file`: cannot write {self.path}: {error}. Free some space, and run the same command."
                ) from error
            except sqlite3.DatabaseError as error:
                raise InputError(
                    f"`ckpt_output_file`: {self.path} is damaged, or is not a checkpoint. Choose another name."
                ) from error

    def get(self, name: str) -> bytes:
        with self._database() as database:
            return database.execute("SELECT data FROM done WHERE name = ?", [name]).fetchone()[0]

    def put(self, name: str, data: bytes) -> None:
        with self._database() as database:
            database.execute(_PUT, [name, data, self._stamp])

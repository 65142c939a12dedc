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

from cw_dnn import __version__
from cw_dnn.core.errors import InputError

FORMAT_VERSION = 1
_APPLICATION = int.from_bytes(b"CWDN")

Arrays = dict[str, NDArray]


def packed(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def unpacked(data: bytes) -> Arrays:
    return dict(np.load(io.BytesIO(data), allow_pickle=False))


class Checkpoint:
    """Bytes by name, for one search. `identity` holds, by their names in messages, all that those depend on."""

    def __init__(self, path: Path, identity: dict[str, str]) -> None:
        self.path, self._lock = path, threading.Lock()
        with self._database() as database:
            database.execute("BEGIN IMMEDIATE")
            marks = [database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")]
            if not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                database.execute(f"PRAGMA application_id = {_APPLICATION}")
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                database.execute("CREATE TABLE done (name TEXT PRIMARY KEY, data BLOB)")
                database.execute("INSERT INTO done VALUES ('identity', ?)", [json.dumps(identity).encode()])
            elif marks[0] != _APPLICATION:
                raise InputError(f"--ckpt-output-file: {path} is not a checkpoint of cw_dnn's. Choose another name.")
            elif marks[1] > FORMAT_VERSION:
                raise InputError(
                    f"--ckpt-output-file: {path} has format version {marks[1]}, and cw_dnn {__version__} reads up to "
                    f"{FORMAT_VERSION}. Upgrade cw_dnn."
                )
            self.names = {name for (name,) in database.execute("SELECT name FROM done")}
        stored = json.loads(self.get("identity"))
        if changed := [name for name, value in identity.items() if stored.get(name) != value]:
            raise InputError(
                f"--ckpt-output-file: {path} is from a search with other {' and '.join(changed)}. "
                "Repeat the command that made it, or choose another name."
            )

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
                    f"--ckpt-output-file: cannot write {self.path}: {error}. Free some space, and run the same command."
                ) from error
            except sqlite3.DatabaseError as error:
                raise InputError(
                    f"--ckpt-output-file: {self.path} is damaged, or is not a checkpoint. Choose another name."
                ) from error

    def get(self, name: str) -> bytes:
        with self._database() as database:
            return database.execute("SELECT data FROM done WHERE name = ?", [name]).fetchone()[0]

    def put(self, name: str, data: bytes) -> None:
        with self._database() as database:
            database.execute("INSERT OR REPLACE INTO done VALUES (?, ?)", [name, data])

"""Saves and loads mcrs's objects, with no pickle. docs/files.md describes the format."""

import io
import json
import math
import os
import struct
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from mcrs.core.arguments import shown
from mcrs.core.types import Array
from mcrs.storage.encoding import decode, encode
from mcrs.storage.schema import SAVED

FORMAT, VERSION = "mcrs", 2
MANIFEST = "manifest.json"
DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError, RuntimeError, OSError)
MISFITS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


def save(path: str | os.PathLike[str], obj: object) -> None:
    """Write a model, a policy, episodes or a result to a file, for `load`.

    The file holds no code and no pickle. So a `Control` keeps its `MDP`, but not a simulator or a function for ε,
    and a policy loses the `observe` of `from_gymnasium`.

    Parameters
    ----------
    path : str or path-like
        Where to write. An old file is replaced only once the new one is whole.
    obj : MDP, Policy, Episodes or a result
        What to keep. A result is a `Values`, `Estimate`, `Comparison`, `Distribution`, `Study`, `Control`,
        `control.History` or `exact.Solution`.
    """
    if not isinstance(obj, SAVED):
        raise TypeError(
            f"save keeps models, policies, episodes and results, not {shown(obj)}. A Simulator is code, which "
            "no file holds"
        )
    target, arrays = Path(path).resolve(), list[Array]()
    manifest = json.dumps({"format": FORMAT, "version": VERSION, "object": encode(obj, arrays)}, allow_nan=False)
    draft = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(MANIFEST), manifest)
                for number, array in enumerate(arrays):
                    with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote.

    It runs no code from the file, and needs no more memory than the file's size suggests. A file that is truncated,
    damaged, foreign or of a newer version is a `ValueError`.

    Parameters
    ----------
    path : str or path-like
        The file.

    Returns
    -------
    MDP, Policy, Episodes or a result
        The object that was saved.
    """
    with Path(path).open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            size = os.fstat(file.fileno()).st_size
            manifest = json.loads(_member(archive, MANIFEST, size).read())
            if manifest["format"] != FORMAT:
                raise ValueError("its manifest is another program's")
            version = manifest["version"]
            if version <= VERSION:
                return decode(manifest["object"], lambda number: _array(archive, f"{number}.npy", size), version)
        except (*DAMAGE, *MISFITS) as error:
            raise ValueError(f"{os.fspath(path)!r} is not an mcrs file, or is truncated or damaged: {error}") from error
    raise ValueError(
        f"{os.fspath(path)!r} has format version {version}, and this mcrs reads up to {VERSION}: "
        "upgrade to a newer mcrs"
    )


def _member(archive: zipfile.ZipFile, name: str, file_size: int) -> IO[bytes]:
    if (claimed := archive.getinfo(name).file_size) > file_size:
        raise ValueError(f"{name} claims {claimed:,} bytes, in a file of {file_size:,}")
    return archive.open(name)


def _array(archive: zipfile.ZipFile, name: str, file_size: int) -> Array:
    with _member(archive, name, file_size) as member:
        head = io.BytesIO(member.read(4096))
        np.lib.format.read_magic(head)
        shape, _, dtype = np.lib.format.read_array_header_1_0(head)
        if (claimed := math.prod(shape) * max(dtype.itemsize, 1)) > file_size:
            raise ValueError(f"{name} claims an array of shape {shape}, {claimed:,} bytes, in a file of {file_size:,}")
        member.seek(0)
        array: Array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # reaching the end is also what checks the CRC
            raise ValueError(f"{name} is longer than its array")
    return np.require(array, array.dtype.newbyteorder("="), ("C", "W"))

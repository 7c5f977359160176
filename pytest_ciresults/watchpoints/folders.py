"""The names of goldens, and which output belongs to which."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Callable, NamedTuple

from ..util.errors import CiResultsError
from ..util.reading import read_start

SUFFIX = "_expected.json"
TEXT_SUFFIX = ".expected"
# Where one name has several files, the first of these counts.
_GOLDEN_SUFFIXES = (SUFFIX, TEXT_SUFFIX, ".json")
_OUTPUT_SUFFIXES = ("_actual.json", ".json", SUFFIX, ".actual", TEXT_SUFFIX)
_LONGEST_NAME = 120  # bytes, which leaves room for the suffix on any file system


def default_name(classes: Sequence[str], test: str) -> str:
    """``TestOps::test_add[fp16]`` becomes ``TestOps.add-fp16``.

    A name that must be shortened or changed to suit a file system gets a hash, to stay unique.
    """
    function, bracket, parameters = test.partition("[")
    name = ".".join([*classes, function.removeprefix("test_") or function])
    if bracket:
        name += f"-{parameters[:-1]}"
    encoded = re.sub(r"[^\w.+-]+", "_", name).encode(errors="replace")
    safe = encoded[:_LONGEST_NAME].decode(errors="ignore")
    if safe == name:
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()
    return f"{safe}-{digest[:8]}"


def checked_name(name: str) -> str:
    """A name given by the user, without the suffix that it may have."""
    if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]{0,199}", name):
        raise CiResultsError(
            f"name={name!r} is not a plain file name; leave out folders and a leading dot"
        )
    return base_name(name, _GOLDEN_SUFFIXES) or name


def base_name(file_name: str, suffixes: Sequence[str] = (SUFFIX, TEXT_SUFFIX)) -> str | None:
    fitting = [suffix for suffix in suffixes if file_name.endswith(suffix)]
    return file_name.removesuffix(max(fitting, key=len)) if fitting else None


def find_golden(folder: Path, name: str, env_type: str | None = None) -> Path:
    """The file that counts for ``name``, or the one to create."""
    folders = [folder]
    if env_type and "/" not in env_type and env_type != "..":
        folders.insert(0, folder / env_type)
    candidates = [parent / f"{name}{suffix}" for parent in folders for suffix in _GOLDEN_SUFFIXES]
    return next((path for path in candidates if path.is_file()), folder / f"{name}{SUFFIX}")


def is_one_golden(path: Path) -> bool:
    """As opposed to a folder of them. It need not exist yet."""
    return path.is_file() or (path.name.endswith(_GOLDEN_SUFFIXES) and not path.exists())


class Pair(NamedTuple):
    name: str
    golden: Path
    """Does not exist, for an output without a golden."""
    output: Path | None


def lists_tensors(path: Path) -> bool:
    """Whether it is a golden of MindSpore's tensor reader, which is named like a watchpoint's."""
    with suppress(CiResultsError):
        return bool(re.match(r'\s*\[\s*\{\s*"tensor', read_start(path, 2**40, 4096)))
    return False


def pair_files(
    goldens: Path,
    outputs: Path,
    env_type: str | None = None,
    warn: Callable[[str], object] = lambda text: None,
) -> list[Pair]:
    """Each may be a file or a folder. A single file is paired alone."""
    if not outputs.exists():
        raise CiResultsError(
            f"{outputs} does not exist; give the debugger's output file, or a folder of them"
        )
    if is_one_golden(goldens):
        name = base_name(goldens.name, _GOLDEN_SUFFIXES) or goldens.stem
        output = outputs if outputs.is_file() else _outputs(outputs, {goldens}).get(name)
        return [Pair(name, goldens, output)]
    if outputs.is_file():
        name = base_name(outputs.name, _OUTPUT_SUFFIXES) or outputs.stem
        return [Pair(name, find_golden(goldens, name, env_type), outputs)]
    return _pair_folders(goldens, outputs, env_type, warn)


def _pair_folders(
    goldens: Path, outputs: Path, env_type: str | None, warn: Callable[[str], object]
) -> list[Pair]:
    files = _files(goldens)
    if env_type:
        files += _files(goldens / env_type)
    # In a folder that holds both, a plain .json file is an output.
    is_one_folder = goldens.exists() and goldens.samefile(outputs)
    suffixes = (SUFFIX, TEXT_SUFFIX) if is_one_folder else _GOLDEN_SUFFIXES
    known = {}
    for path in files:
        name = base_name(path.name, suffixes)
        if name and not path.name.endswith("_actual.json"):
            known[path] = name
    found = _outputs(outputs, set(known))
    if not (known or found):
        raise CiResultsError(f"{goldens} holds no golden and {outputs} no output; check both paths")
    pairs = []
    for name in sorted({*known.values(), *found}):
        golden = find_golden(goldens, name, env_type)
        sample = golden if golden.exists() else found.get(name, golden)
        if lists_tensors(sample):
            warn(f"{sample}: skipped, as it lists tensors and is no watchpoint golden")
        else:
            pairs.append(Pair(name, golden, found.get(name)))
    if not pairs:
        raise CiResultsError(f"{goldens} holds no watchpoint golden; check the path")
    return pairs


def _outputs(folder: Path, goldens: set[Path]) -> dict[str, Path]:
    taken = {path.resolve() for path in goldens}  # a golden is never its own output
    files = {path.name: path for path in _files(folder) if path.resolve() not in taken}
    outputs = {}
    for file_name in files:
        if name := base_name(file_name, _OUTPUT_SUFFIXES):
            candidates = [name + suffix for suffix in _OUTPUT_SUFFIXES]
            outputs[name] = next(files[candidate] for candidate in candidates if candidate in files)
    return outputs


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("[!.]*") if path.is_file()]

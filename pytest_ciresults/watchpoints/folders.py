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
    """``TestOps::test_add[fp16]`` becomes ``TestOps.add-fp16``. Different tests get different names."""
    function, bracket, parameters = test.partition("[")
    name = ".".join([*classes, function.removeprefix("test_") or function])
    name += f"-{parameters[:-1]}" if bracket else ""
    safe = (
        re.sub(r"[^\w.+-]+", "_", name)
        .encode(errors="replace")[:_LONGEST_NAME]
        .decode(errors="ignore")
    )
    if safe == name:
        return name
    return f"{safe}-{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:8]}"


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
    folders = (
        [folder / env_type, folder]
        if env_type and "/" not in env_type and env_type != ".."
        else [folder]
    )
    candidates = [each / f"{name}{suffix}" for each in folders for suffix in _GOLDEN_SUFFIXES]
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
    """MindSpore keeps the goldens of its tensor reader beside those of watchpoints, under the same kind of name."""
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
        return [
            Pair(
                name,
                goldens,
                outputs if outputs.is_file() else _outputs(outputs, {goldens}).get(name),
            )
        ]
    if outputs.is_file():
        name = base_name(outputs.name, _OUTPUT_SUFFIXES) or outputs.stem
        return [Pair(name, find_golden(goldens, name, env_type), outputs)]
    shared = goldens.exists() and goldens.samefile(outputs)
    files = [*_files(goldens), *(_files(goldens / env_type) if env_type else ())]
    suffixes = (SUFFIX, TEXT_SUFFIX) if shared else _GOLDEN_SUFFIXES
    names = {
        path: base_name(path.name, suffixes)
        for path in files
        if not path.name.endswith("_actual.json")
    }
    known = {path: name for path, name in names.items() if name}
    found = _outputs(outputs, set(known))
    if not (known or found):
        raise CiResultsError(f"{goldens} holds no golden and {outputs} no output; check both paths")
    pairs = []
    for name in sorted({*known.values(), *found}):
        golden = find_golden(goldens, name, env_type)
        if lists_tensors(telling := golden if golden.exists() else found.get(name, golden)):
            warn(f"{telling}: skipped, as it lists tensors and is no watchpoint golden")
        else:
            pairs.append(Pair(name, golden, found.get(name)))
    if not pairs:
        raise CiResultsError(f"{goldens} holds no watchpoint golden; check the path")
    return pairs


def _outputs(folder: Path, goldens: set[Path]) -> dict[str, Path]:
    taken = {path.resolve() for path in goldens}  # a golden is never its own output
    files = {path.name: path for path in _files(folder) if path.resolve() not in taken}
    names = filter(None, (base_name(file_name, _OUTPUT_SUFFIXES) for file_name in files))
    return {
        name: next(files[name + each] for each in _OUTPUT_SUFFIXES if name + each in files)
        for name in names
    }


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("[!.]*") if path.is_file()]

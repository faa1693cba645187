"""A run's folder as plain data, for machines that share no disk."""

from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath

from clrl.errors import TrainingError
from clrl.experiment.folder import RunFolder
from clrl.experiment.writing import write_whole

# By path inside the run. None stands for a file that the receiver has already.
Parcel = dict[str, bytes | None]


def _files(folder: Path) -> dict[str, Path]:
    """Hidden files are locks and half-written things."""
    found = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in found}


def pack(folder: Path) -> Parcel:
    return {name: path.read_bytes() for name, path in _files(folder).items()}


class Outbox:
    """What has changed in a folder since it was last asked, while a run is writing there."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sent = self._stamps()

    def _stamps(self) -> dict[str, tuple[int, ...]]:
        found = ((name, path.stat()) for name, path in _files(self._folder).items())
        return {name: (status.st_ino, status.st_mtime_ns, status.st_size) for name, status in found}

    def changes(self) -> Parcel | None:
        """None if the run saved itself meanwhile, so that the files that were read may not belong together."""
        with suppress(FileNotFoundError):
            stamps = self._stamps()
            is_new = {name: self._sent.get(name) != stamp for name, stamp in stamps.items()}
            parcel = {name: (self._folder / name).read_bytes() if is_new[name] else None for name in stamps}
            if all(_is_log(name) for name, _ in stamps.items() ^ self._stamps().items()):
                self._sent = stamps
                return parcel
        return None


def _is_log(name: str) -> bool:
    """Whether the file only grows, and may be read at any length."""
    run, path = RunFolder(""), PurePosixPath(name)
    return path.name == run.history_file.name or run.tensorboard.name in path.parts


def unpack(parcel: Parcel, folder: Path, sent: frozenset[str] = frozenset()) -> None:
    """Of the files that were `sent` from here, those that did not come back are deleted."""
    for name in parcel:
        is_plain = "\\" not in name and not PureWindowsPath(name).anchor and ".." not in PurePosixPath(name).parts
        if not is_plain or folder.resolve() not in (folder / name).resolve().parents:
            raise TrainingError(f"a file came back that lies outside the run: {name!r}")
    run = RunFolder(folder)

    def turn(name: str) -> tuple[bool, ...]:
        """However this is cut short, what is there is a run that can resume."""
        file = PurePosixPath(name).name
        return file == run.results_file.name, file.endswith(".safetensors"), file != run.config_file.name

    with run.locked():
        if run.results_file.name not in parcel:
            run.results_file.unlink(missing_ok=True)
        for name in sorted(parcel, key=turn):
            if (content := parcel[name]) is not None:
                write_whole(folder / name, content)
        for name in sent - parcel.keys():
            (folder / name).unlink(missing_ok=True)

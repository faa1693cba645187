"""A run's folder as plain data, for machines that share no disk."""

from pathlib import Path, PurePosixPath, PureWindowsPath

from clrl.errors import TrainingError
from clrl.experiment.folder import RunFolder, write_whole

# By path inside the run. None stands for a file that the receiver has already.
Parcel = dict[str, bytes | None]


def _files(folder: Path) -> dict[str, Path]:
    """Hidden files are locks and half-written things."""
    found = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in found}


def pack(folder: Path, known: Parcel | None = None) -> Parcel:
    contents = ((name, path.read_bytes()) for name, path in _files(folder).items())
    return {name: None if (known or {}).get(name) == content else content for name, content in contents}


def unpack(parcel: Parcel, folder: Path, sent: frozenset[str] = frozenset()) -> None:
    """Of the files that were `sent` from here, those that did not come back are deleted."""
    for name in parcel:
        is_plain = "\\" not in name and not PureWindowsPath(name).anchor and ".." not in PurePosixPath(name).parts
        if not is_plain or folder.resolve() not in (folder / name).resolve().parents:
            raise TrainingError(f"a file came back that lies outside the run: {name!r}")
    run = RunFolder(folder)

    def turn(name: str) -> tuple[bool, bool, bool]:
        """However this is cut short, what is there is a run that can resume."""
        file = PurePosixPath(name).name
        return file == run.results_file.name, file != run.config_file.name, file != run.history_file.name

    with run.locked():
        if run.results_file.name not in parcel:
            run.results_file.unlink(missing_ok=True)
        for name in sorted(parcel, key=turn):
            if (content := parcel[name]) is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                write_whole(folder / name, content)
        for name in sent - parcel.keys():
            (folder / name).unlink(missing_ok=True)

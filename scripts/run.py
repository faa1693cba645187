"""Run a command in the project's own environment, and make that environment first if need be.

python3 scripts/run.py clrl train starter
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".venv"
PROGRAMS = HOME / ("Scripts" if os.name == "nt" else "bin")


def set_up() -> None:
    python, stamp = sys.implementation.cache_tag.encode(), HOME / "installed-from"
    lists = [(ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")]
    wanted, installed = b"".join([python, bytes(ROOT), *lists]), stamp.read_bytes() if stamp.exists() else python
    if installed == wanted:
        return
    print(f"Installing the pinned versions into {HOME}", file=sys.stderr)
    # Packages that were installed for another Python are of no use to this one.
    venv.create(HOME, clear=not installed.startswith(python), with_pip=True, symlinks=os.name != "nt")
    install = [PROGRAMS / "python", "-m", "pip", "install", "--constraint", "constraints.txt", "--editable", ".[dev]"]
    if subprocess.run(install, cwd=ROOT, stdout=sys.stderr).returncode:
        sys.exit("The install failed.")
    stamp.write_bytes(wanted)


if __name__ == "__main__":
    if sys.version_info < (3, 14):
        sys.exit("clrl needs Python 3.14 or newer.")
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    set_up()
    os.environ["PATH"] = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    try:
        if os.name == "nt":
            sys.exit(subprocess.run(sys.argv[1:]).returncode)
        os.execvp(sys.argv[1], sys.argv[1:])
    except FileNotFoundError:
        sys.exit(f"There is no command {sys.argv[1]!r}. Try clrl, tensorboard, pytest or python.")

"""Install clrl into new environments as users do, and use it away from the checkout.

    python3 scripts/run.py python scripts/check_install.py [wheel] [git] [lowest]

`wheel` and `git` install the last commit, make the package read-only and train `starter` in an empty folder.
`lowest` runs the tests on the lowest versions that pyproject.toml allows, and needs uv on PATH.
"""

import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = "Scripts" if os.name == "nt" else "bin"
# Root writes to read-only files unless it gives that right up.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []


def run(*command, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    return subprocess.run(command, cwd=cwd, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def new_environment(home):
    venv.create(home / "venv", with_pip=True, symlinks=os.name != "nt")
    return home / "venv" / PROGRAMS / "python"


def wheel(home):
    python = new_environment(home)
    run("git", "clone", "--quiet", ROOT, "clone", cwd=home)
    run(python, "-m", "pip", "wheel", "--quiet", "--no-deps", "./clone", cwd=home)
    use(python, *home.glob("clrl-*.whl"), home)


def git(home):
    commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    use(new_environment(home), f"git+{ROOT.as_uri()}@{commit}", home)


def use(python, source, home):
    run(python, "-m", "pip", "install", "--quiet", source, cwd=home)
    (empty := home / "an émpty folder").mkdir()
    package = Path(run(python, "-c", "import clrl; print(clrl.__path__[0])", cwd=empty).strip())
    assert package.is_relative_to(home.resolve()) and (package / "py.typed").exists()
    assert list(package.parent.glob("clrl-*.dist-info/licenses/LICENSE"))
    files = {path: path.stat().st_mode for path in (package, *package.rglob("*"))}
    for path, mode in files.items():
        path.chmod(mode & ~(stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))

    def clrl(*arguments):
        return run(*AS_A_USER, python.with_name("clrl"), *arguments, cwd=empty, XDG_CACHE_HOME=str(home / "cache"))

    listed = clrl("list")
    assert all(path.stem in listed for kind in ("envs", "agents") for path in (ROOT / kind).glob("*.yaml"))
    print(clrl("train", "starter"))
    (results,) = empty.glob("runs/*/results.json")
    scores = json.loads(clrl("evaluate", results.parent, "--json"))["scores"]
    assert scores == json.loads(results.read_bytes())["scores"][-1] and min(scores) > 0.5
    clrl("report", "runs")
    assert set(files) == {package, *package.rglob("*")}, "it wrote into its own package"


def lowest(home):
    python = new_environment(home)
    run("git", "clone", "--quiet", ROOT, "clone", cwd=home)
    install = [shutil.which("uv"), "pip", "install", "--python", python, "--resolution", "lowest-direct"]
    run(*install, "--editable", ".[dev]", cwd=home / "clone")
    subprocess.run([python, "-m", "pytest"], cwd=home / "clone", check=True)


if __name__ == "__main__":
    checks = {check.__name__: check for check in (wheel, git, lowest)}
    if not set(sys.argv[1:]) <= set(checks):
        sys.exit(__doc__)
    for name in sys.argv[1:] or checks:
        with tempfile.TemporaryDirectory() as folder:
            checks[name](Path(folder))
        print(f"{name}: passed")

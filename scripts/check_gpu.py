"""The GPU tests and benchmarks, on an offline Linux machine that has Python 3.12, torch, numba, SciPy and tensorboard.

python3 scripts/check_gpu.py pack    # with a network: the other libraries, as wheels in .wheels/
python3 scripts/check_gpu.py run     # on the GPU machine, in a copy of this folder
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WHEELS = ROOT / ".wheels"
LIMIT_BYTES = 60 * 2**20
# What training and the tests import, beyond those and what they bring. SciPy is too large to carry.
PACKAGES = """
annotated-doc annotated-types click cloudpickle contourpy cycler execnet farama-notifications fonttools gymnasium
iniconfig joblib kiwisolver lazy-loader markdown-it-py matplotlib mdurl minigrid narwhals pluggy psutil pydantic
pydantic-core pygame-ce pygments pyparsing pytest pytest-xdist python-dateutil rich river ruamel-yaml safetensors
sb3-contrib shellingham six stable-baselines3 threadpoolctl typer typing-extensions typing-inspection
""".split()  # noqa: SIM905
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def pack() -> None:
    pinned = set(re.findall(r"^([\w-]+)==", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
    platforms = [f"--platform=manylinux{tag}_x86_64" for tag in ("_2_28", "_2_27", "_2_24", "_2_17", "2014")]
    shutil.rmtree(WHEELS, ignore_errors=True)
    target = ["--no-deps", "--only-binary=:all:", "--python-version=3.12", *platforms]
    wanted = [name for name in PACKAGES if name in pinned]
    subprocess.run([*PIP, "download", *target, "-c", ROOT / "constraints.txt", "-d", WHEELS, *wanted], check=True)
    subprocess.run([*PIP, "wheel", "--no-deps", "-w", WHEELS, ROOT], check=True)
    size = sum(wheel.stat().st_size for wheel in WHEELS.iterdir())
    print(f"{size / 2**20:.0f} MiB in {WHEELS}")
    if size > LIMIT_BYTES:
        sys.exit(f"That is over the {LIMIT_BYTES // 2**20} MiB that leave room for the source in 64.")


def run(device: str = "cuda") -> None:
    """With `cpu` as the device, it tries the wheels and these steps on a machine that has no GPU."""
    with tempfile.TemporaryDirectory() as site:
        offline = ["--no-index", "--no-deps", "--ignore-requires-python"]
        subprocess.run([*PIP, "install", *offline, "--target", site, *WHEELS.glob("*.whl")], check=True)
        # The source comes first. clrl's own wheel is there for its version number.
        path = os.pathsep.join([str(ROOT), site])
        environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        chosen = "not fake" if device == "cuda" else "fake and (clone or other_device)"
        pytest = ["-m", "pytest", "-p", "xdist.plugin", "-q", "--maxprocesses=12", "--tb=short"]
        steps = [
            (30, ["-c", f"import torch; print(torch.__version__, torch.ones(1, device={device!r}).device)"]),
            (300, [*pytest, "-k", chosen, "tests/agents/test_gpu.py"]),
            (120, ["scripts/benchmark_algorithms.py", "--only=pixels", f"--device={device}", "--no-sbx", "--rounds=2"]),
            (150, ["scripts/benchmark_devices.py", f"--device={device}", "--rounds=1"]),
        ]
        statuses = []
        for seconds, arguments in steps:
            command = ["timeout", str(seconds), sys.executable, *arguments]
            statuses.append(subprocess.run(command, cwd=ROOT, env=environment).returncode)
            if statuses[0]:
                break
    sys.exit(max(statuses))


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in ("pack", "run"):
        sys.exit(__doc__)
    {"pack": pack, "run": run}[sys.argv[1]](*sys.argv[2:])

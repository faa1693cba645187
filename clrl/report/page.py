"""The report as one HTML file, with its pictures inside and no script."""

import base64
import io
from pathlib import Path
from typing import NamedTuple

import jinja2
from PIL import Image

from clrl import streams
from clrl.report import tables
from clrl.report.drawing import Picture
from clrl.report.grouping import Section
from clrl.report.statistics import LEAST_SEEDS, LOWER_IS_BETTER


class Chapter(NamedTuple):
    """`pictures` are by kind and then by file. `commands` train the runs again from the `settings` files."""

    section: Section
    pictures: dict[str, dict[str, Picture]]
    commands: list[str]
    settings: dict[str, bytes]


def render_page(chapters: list[Chapter], commands: list[str], failed: dict[str, str], left_out: dict[str, str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "tables": tables,
        "embed": _embed,
        "launches": _launches,
        "stream_metrics": streams.NAMES,
        "least_seeds": LEAST_SEEDS,
        "lower_is_better": LOWER_IS_BETTER,
    }
    template = environment.get_template("page.html.jinja")
    return template.render(chapters=chapters, commands=commands, failed=failed, left_out=left_out)


def _embed(picture: Picture) -> tuple[str, int]:
    """A data address and a width in pixels. With a palette, a plot takes a third of the bytes."""
    image, file = Image.open(io.BytesIO(picture.png)), io.BytesIO()
    image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(file, "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}", image.width


def _launches(section: Section) -> list[str]:
    """Each device and set of library versions that a run trained with."""
    described = (
        ", ".join([str(launch.get("device")), *(f"{k} {v}" for k, v in dict(launch.get("versions", {})).items())])
        for run in section.runs
        for launch in run.config.launches
    )
    return list(dict.fromkeys(described))

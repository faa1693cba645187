"""Views as the pictures that MiniGrid's `RGBImgPartialObsWrapper` draws, from a table of its own tiles."""

from functools import cache

import numpy as np
import torch
from minigrid.core.constants import OBJECT_TO_IDX
from minigrid.core.grid import Grid
from minigrid.core.world_object import WorldObj
from torch import Tensor, nn

from clrl.envs.spaces import VIEW_CHANNELS

TILE = 8
_OBJECTS, _COLOURS, _STATES = VIEW_CHANNELS
_FACING_UP = 3


@cache
def _tiles() -> np.ndarray:
    """Every cell's tile, and then every cell's under the agent."""
    tiles = np.zeros((2, *VIEW_CHANNELS, TILE, TILE, 3), np.uint8)
    for has_agent, thing, colour, state in np.ndindex(tiles.shape[:4]):
        if thing != OBJECT_TO_IDX["agent"]:
            tiles[has_agent, thing, colour, state] = Grid.render_tile(
                WorldObj.decode(thing, colour, state),
                agent_dir=_FACING_UP if has_agent else None,
                highlight=thing != OBJECT_TO_IDX["unseen"],
                tile_size=TILE,
            )
    return tiles


class Painter(nn.Module):
    lines: Tensor
    offsets: Tensor

    def __init__(self, side: int) -> None:
        super().__init__()
        self._side = side
        # By row of cells, line of pixels and column of cells: the order of a picture's bytes.
        offsets = torch.arange(TILE)[None, :, None].repeat(side, 1, side)
        offsets[-1, :, side // 2] += _OBJECTS * _COLOURS * _STATES * TILE
        self.register_buffer("offsets", offsets)
        self.register_buffer("lines", torch.tensor(_tiles()).view(-1, TILE * 3))

    def forward(self, views: Tensor) -> Tensor:
        things, colours, states = views.transpose(1, 2).long().unbind(3)
        firsts = ((things * _COLOURS + colours) * _STATES + states) * TILE
        lines = self.lines.index_select(0, (firsts[:, :, None] + self.offsets).flatten())
        return lines.view(-1, self._side * TILE, self._side * TILE, 3)

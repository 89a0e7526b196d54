"""Tile shapes and size thresholds of the kernels over edges. They are estimates, not yet timed."""

from torch import Tensor

from deepergcn.ops.gpu.launching import round_to_power_of_two

# A node with twice this many edges is a hub, and is split into segments.
SEGMENT = 128
# In a smaller graph, the longest possible loop costs little more than a second launch.
MIN_EDGES_TO_SPLIT = 4097
# Fixed rather than taken from the device, since it sets the order in which parameters' gradients add up.
MAX_GRADIENT_PROGRAMS = 2048
# With more edges × channels, one pass that scales the gradient costs less than a gather of the factor.
MIN_ELEMENTS_TO_PRESCALE = 2**23


def choose_tile(x: Tensor, encoder_rows: int = 0, is_backward: bool = False) -> dict[str, int]:
    """Four channels for each thread."""
    channels = min(max(round_to_power_of_two(x.shape[1]), 16), 64)
    warp_count = 4 if is_backward and encoder_rows else 1
    unroll = 4 if encoder_rows <= 9 else 2
    return {
        "ROWS": 128 * warp_count // channels,
        "CHANNELS": channels,
        "UNROLL": unroll,
        "num_warps": warp_count,
    }

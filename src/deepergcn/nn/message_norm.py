"""MsgNorm (DeeperGCN, arXiv 2006.07739, section 4.3)."""

import torch
from torch import Tensor, nn


class MessageNorm(nn.Module):
    """Give each node's aggregate the length of its features, times a scale: s ‖x‖ m / ‖m‖."""

    def __init__(self, learn_scale: bool = False) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1), requires_grad=learn_scale)

    def reset_parameters(self) -> None:
        nn.init.ones_(self.scale)

    def forward(self, x: Tensor, msg: Tensor) -> Tensor:
        dtype = torch.promote_types(msg.dtype, torch.float32)
        x_length, length = (
            torch.linalg.vector_norm(each, dim=-1, keepdim=True, dtype=dtype) for each in (x, msg)
        )
        return (msg * (self.scale * x_length / length.clamp(min=1e-12))).to(msg.dtype)

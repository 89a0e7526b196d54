"""D([h, ReLU(N G h)])."""

import torch
from torch import Tensor

from deepergcn.nn.dense import apply_norm_activation
from deepergcn.nn.residuals.base import LayerContext, ResidualLayer


class DenseLayer(ResidualLayer):
    kind, supports_virtual_node = "dense", False

    def configure_channels(self, in_channels: int, width: int) -> int:
        return in_channels + width

    def compute_output(self, h: Tensor, out: Tensor, dropout: float, context: LayerContext) -> Tensor:
        out = torch.cat([h, context.apply_activation(out, self.norm, relu=self.relu)], dim=1)
        return apply_norm_activation(out, relu=False, dropout=dropout)


VARIANT = DenseLayer

"""D(h + ReLU(N G h))."""

from torch import Tensor

from deepergcn.nn.residuals.base import LayerContext, ResidualLayer
from deepergcn.nn.residuals.plain import PlainLayer


class ResLayer(ResidualLayer):
    kind, first_layer_type = "res", PlainLayer

    def compute_output(self, h: Tensor, out: Tensor, dropout: float, context: LayerContext) -> Tensor:
        return context.apply_activation(out, self.norm, relu=self.relu, skip=h, dropout=dropout)


VARIANT = ResLayer

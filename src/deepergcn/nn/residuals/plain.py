"""D(ReLU(N G h))."""

from torch import Tensor

from deepergcn.nn.residuals.base import LayerContext, ResidualLayer


class PlainLayer(ResidualLayer):
    kind = "plain"

    def compute_output(self, h: Tensor, out: Tensor, dropout: float, context: LayerContext) -> Tensor:
        return context.apply_activation(out, self.norm, relu=self.relu, dropout=dropout)


VARIANT = PlainLayer

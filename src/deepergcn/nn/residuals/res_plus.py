"""h + G(D(ReLU(N h))), after a first layer of G h."""

from torch import Tensor

from deepergcn.nn.dense import apply_preactivation
from deepergcn.nn.residuals.base import LayerContext, ResidualLayer


class BareLayer(ResidualLayer):
    kind, has_norm = "bare", False

    def compute_output(self, h: Tensor, out: Tensor, dropout: float, context: LayerContext) -> Tensor:
        return out


class ResPlusLayer(BareLayer):
    kind, first_layer_type, has_norm, is_preactivation = "res+", BareLayer, True, True

    def prepare_input(self, h: Tensor, dropout: float, context: LayerContext) -> tuple[Tensor, Tensor]:
        if context.normalize_features is None:
            return apply_preactivation(h, self.norm, dropout, context.pooling)
        return context.apply_activation(h, self.norm, dropout=dropout), h


VARIANT = ResPlusLayer

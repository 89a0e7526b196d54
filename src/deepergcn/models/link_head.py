"""Scoring pairs of nodes."""

from torch import Tensor, nn

from deepergcn.nn.dense import Linear, apply_norm_activation


class LinkHead(nn.Module):
    """An MLP on the product of two nodes' embeddings."""

    def __init__(self, in_channels: int, width: int, num_layers: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.hidden = nn.ModuleList(
            Linear(width if index else in_channels, width) for index in range(num_layers - 1)
        )
        self.output = Linear(width if self.hidden else in_channels, 1)

    def forward(self, h: Tensor, pairs: Tensor) -> Tensor:
        """Logits [P] for pairs [2, P]."""
        z = h.index_select(0, pairs[0]) * h.index_select(0, pairs[1])
        for layer in self.hidden:
            z = apply_norm_activation(layer(z), dropout=self.dropout * self.training)
        return self.output(z).squeeze(1)

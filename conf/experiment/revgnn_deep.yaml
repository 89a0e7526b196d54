# @package _global_
# RevGNN-Deep (Li et al., 2021) on ogbn-proteins.
defaults:
  - override /data: ogbn-proteins
  - override /model: deepergcn
  - override /aggregator: max
  - override /callbacks: none
  - override /data_defaults: null

depth: 1001
width: 80
residual: reversible
norm: layer
mlp_layers: 2
dropout: 0.1
groups: 2
edge_encoder: shared
data:
  parts: 10
  eval_parts: 5
optimizer:
  lr: 1.0e-3
trainer:
  max_epochs: 2000
  gradient_clip_val: 1.0

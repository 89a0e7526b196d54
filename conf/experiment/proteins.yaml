# @package _global_
# DeeperGCN (Li et al., 2020) on ogbn-proteins.
# The settings of the posted score. The authors' code has since changed to optimizer.lr=1e-3.
defaults:
  - override /data: ogbn-proteins
  - override /model: deepergcn
  - override /aggregator: softmax_learned
  - override /callbacks: none
  - override /data_defaults: null

depth: 112
width: 64
residual: res+
norm: layer
mlp_layers: 2
dropout: 0.1
edge_encoder: shared
data:
  parts: 10
  eval_parts: 5
optimizer:
  lr: 0.01
trainer:
  max_epochs: 1000

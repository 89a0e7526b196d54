# @package _global_
# DeeperGCN (Li et al., 2020) on ogbl-collab.
# The settings of the posted score. The authors' code has since changed to optimizer.lr=1e-3.
defaults:
  - override /data: ogbl-collab
  - override /model: deepergcn
  - override /aggregator: softmax_learned
  - override /callbacks: none
  - override /data_defaults: null

depth: 7
width: 128
residual: res+
norm: batch
mlp_layers: 1
dropout: 0.0
node_encoder: none
optimizer:
  lr: 0.01
trainer:
  max_epochs: 400
  gradient_clip_val: 1.0

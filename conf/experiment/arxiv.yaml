# @package _global_
# DeeperGCN (Li et al., 2020) on ogbn-arxiv.
# The settings of the posted score. The authors' code has since changed to optimizer.lr=1e-3.
defaults:
  - override /data: ogbn-arxiv
  - override /model: deepergcn
  - override /aggregator: softmax_sg
  - override /callbacks: none
  - override /data_defaults: null

depth: 28
width: 128
residual: res+
norm: batch
mlp_layers: 1
dropout: 0.5
aggregator:
  t: 0.1
optimizer:
  lr: 0.01
trainer:
  max_epochs: 500

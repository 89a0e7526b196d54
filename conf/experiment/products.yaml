# @package _global_
# DeeperGCN (Li et al., 2020) on ogbn-products, evaluated once, after the last epoch.
# The settings of the posted score. The authors' code has since changed to optimizer.lr=1e-3.
defaults:
  - override /data: ogbn-products
  - override /model: deepergcn
  - override /aggregator: softmax_sg
  - override /callbacks: none
  - override /data_defaults: null

depth: 14
width: 128
residual: res+
norm: batch
mlp_layers: 1
dropout: 0.5
aggregator:
  t: 0.1
data:
  parts: 10
optimizer:
  lr: 0.01
trainer:
  max_epochs: 500
  check_val_every_n_epoch: ${trainer.max_epochs}

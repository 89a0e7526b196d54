# @package _global_
# DeeperGCN (Li et al., 2020) on ogbg-molhiv.
# The settings of the posted score. The authors' code has since changed to optimizer.lr=1e-4 and dropout=0.2.
defaults:
  - override /data: ogbg-molhiv
  - override /model: deepergcn
  - override /aggregator: softmax_learned
  - override /callbacks: none
  - override /data_defaults: null

depth: 7
width: 256
residual: res+
norm: batch
mlp_layers: 1
dropout: 0.5
final_relu: false
optimizer:
  lr: 0.01
trainer:
  max_epochs: 300

# @package _global_
# DeeperGCN (Li et al., 2020) on ogbg-molpcba, with a virtual node.
defaults:
  - override /data: ogbg-molpcba
  - override /model: deepergcn
  - override /aggregator: softmax_sg
  - override /callbacks: none
  - override /data_defaults: null

depth: 14
width: 256
residual: res+
norm: batch
mlp_layers: 2
dropout: 0.5
final_relu: false
virtual_node: true
aggregator:
  t: 0.1
optimizer:
  lr: 0.01
trainer:
  max_epochs: 300

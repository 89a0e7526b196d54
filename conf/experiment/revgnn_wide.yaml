# @package _global_
# RevGNN-Wide (Li et al., 2021) on ogbn-proteins.
defaults: [revgnn_deep, _self_]

depth: 448
width: 224
dropout: 0.2

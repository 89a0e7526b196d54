# @package _global_
defaults: [cora]

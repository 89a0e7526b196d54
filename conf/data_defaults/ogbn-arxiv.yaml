# @package _global_
width: 128
dropout: 0.5

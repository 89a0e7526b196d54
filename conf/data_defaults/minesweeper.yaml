# @package _global_
# Without dropout, deep models learn the training nodes by heart. Chosen on validation, at 56 layers.
dropout: 0.2

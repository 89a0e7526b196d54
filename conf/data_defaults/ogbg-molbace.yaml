# @package _global_
defaults: [smiles]

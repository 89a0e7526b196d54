# @package _global_
# OGB's GCN baseline on ogbg-molpcba.
defaults:
  - molhiv_gcn
  - override /data: ogbg-molpcba

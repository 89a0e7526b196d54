# @package _global_
defaults: [ogbg-molhiv]

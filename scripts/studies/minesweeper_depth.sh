#!/usr/bin/env bash
# Where a plain stack collapses and res+ holds.
source "$(dirname "$0")/common.sh"

study minesweeper "depth layers" data=minesweeper depth=3,7,14,28,56,112 residual=plain,res,res+ seed=0,1,2

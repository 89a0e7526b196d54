#!/usr/bin/env bash
# Which aggregators and MsgNorm settings differ by more than seed noise.
source "$(dirname "$0")/common.sh"

study aggregators effects data=minesweeper depth=7 msg_norm=none,learned seed=0,1,2 \
    aggregator=mean,sum,max,softmax_learned,power_learned

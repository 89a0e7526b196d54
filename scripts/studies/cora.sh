#!/usr/bin/env bash
# Kipf and Welling's GCN, and what depth does to it.
source "$(dirname "$0")/common.sh"

study cora "" experiment=cora 'seed=range(10)'
study cora-depth layers experiment=cora depth=2,4,8,16,32,64 seed=0,1,2

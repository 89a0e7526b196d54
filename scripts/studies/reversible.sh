#!/usr/bin/env bash
# 1,001 reversible layers on a small real graph.
source "$(dirname "$0")/common.sh"

study reversible curves data=cora depth=1001 width=16 residual=reversible norm=layer \
    dropout=0 optimizer.weight_decay=0 optimizer.lr=1e-3 trainer.max_epochs=30

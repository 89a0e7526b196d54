#!/usr/bin/env bash
# The paper's molhiv recipe: in full as the authors posted their score, then briefly as they publish it now.
source "$(dirname "$0")/common.sh"

study molhiv curves experiment=molhiv seed=0,1,2
study molhiv-short "" experiment=molhiv optimizer.lr=1e-4 dropout=0.2 trainer.max_epochs=50 seed=0,1,2

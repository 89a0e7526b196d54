#!/usr/bin/env bash
# Link prediction on ogbl-ddi, with a model small enough for a few minutes on a CPU.
source "$(dirname "$0")/common.sh"

study ddi "" data=ogbl-ddi trainer.max_epochs=20 trainer.check_val_every_n_epoch=2

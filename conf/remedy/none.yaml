# No remedy; for sweeps such as remedy=none,NAME.

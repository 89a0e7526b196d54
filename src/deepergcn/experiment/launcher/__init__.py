"""Running jobs in worker processes on one machine."""

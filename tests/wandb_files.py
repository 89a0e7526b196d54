"""Reads wandb's offline run files: protobuf records in LevelDB's log format."""

import json
import struct
from types import SimpleNamespace

BLOCK = 32768
HEADER = 7


def read_records(path):
    from wandb.proto.wandb_internal_pb2 import Record

    data, position, pending = path.read_bytes(), HEADER, b""
    while position + HEADER <= len(data):
        if (left := BLOCK - position % BLOCK) < HEADER:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + HEADER : position + HEADER + length]
        position += HEADER + length
        if kind in (1, 4):  # a whole record, or the last piece of one
            yield Record.FromString(pending)
            pending = b""


def read_offline_runs(run_directory):
    """What each attempt at the run in `run_directory` logged, oldest first."""

    def parse_items(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    runs = []
    for path in sorted(
        run_directory.glob("wandb/offline-run-*/*.wandb"), key=lambda path: path.stat().st_mtime_ns
    ):
        run = SimpleNamespace(history=[], summary={}, axes={}, exit_code=None)
        for record in read_records(path):
            match record.WhichOneof("record_type"):
                case "run":
                    run.info, run.config = record.run, parse_items(record.run.config.update)
                case "history":
                    run.history.append(parse_items(record.history.item))
                case "summary":
                    run.summary |= parse_items(record.summary.update)
                case "metric":
                    run.axes[record.metric.glob_name or record.metric.name] = record.metric.step_metric
                case "exit":
                    run.exit_code = record.exit.exit_code
        runs.append(run)
    return runs

"""Builds a text encoder's plans into a folder, for embedding_server.py or embedding_cluster.py. Needs no GPU."""

from __future__ import annotations

import argparse
from pathlib import Path

from serving import options, plan_folder

import cudnn_fe as fe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the plans go")
    parser.add_argument("--gpu", help="a profile's name, such as h100, or its JSON file (default: this machine's GPU)")
    options.add_model_flags(parser)
    flags = parser.parse_args()
    with options.errors_in_one_line():
        if flags.gpu is None:
            profile = fe.DeviceProfile.from_device(0)
        elif Path(flags.gpu).is_file():
            profile = fe.DeviceProfile.from_json(Path(flags.gpu).read_bytes())
        else:
            profile = fe.DeviceProfile.named(flags.gpu)
        print(f"Building plans for {profile.name}.", flush=True)
        model = options.load_model(flags.model, profile if flags.gpu else 0)
        plan_folder.save(flags.folder, model, flags.batches, flags.lengths)
        print(f"Saved them in {flags.folder}.")


if __name__ == "__main__":
    main()

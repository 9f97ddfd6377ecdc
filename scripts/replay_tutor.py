"""Run an `fsic` command against a tutor on loopback that replays a table of captions.

python -m scripts.replay_tutor --table captions.csv photos -- learn photos ... --student
"""

import argparse
import time
from pathlib import Path
from typing import Any

from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import ReadOptions
from fairseq_fsic.tutor.chat import image_part
from scripts.costs import FSIC, python_cost
from tests.tutor.mock import images_in, reply, tutor_server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--table", nargs=2, action="append", default=[], type=Path, metavar=("FILE", "IMAGES")
    )
    parser.add_argument("--seconds", type=float, default=0, help="that each answer takes")
    parser.add_argument("command", nargs="+")
    args = parser.parse_args()
    known = {
        digest_of(image_part(images / entry.name)["image_url"]["url"]): entry.captions[0]
        for table, images in args.table
        for entry in read_captions(table, ReadOptions(), Findings())
    }

    def answer(body: Any) -> Any:
        time.sleep(args.seconds)
        requests.clear()  # they hold the images
        return reply(body, known.get(digest_of(images_in(body)[-1]), "An image in no table."))

    with tutor_server(answer) as (flags, requests):
        print(python_cost(*FSIC, *args.command, *flags))


if __name__ == "__main__":
    main()

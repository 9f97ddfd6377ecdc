"""Several processes, under torchrun and under Ray, give what one does."""

import os
import sys

import pyarrow.parquet

from fairseq_fsic import Captioner
from fairseq_fsic.common.journal import journal_of, stamp
from fairseq_fsic.data.scenes import write_scenes
from tests.commands import ROOT, call, fsic, inputs

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
TORCHRUN += ["--standalone", "--local-addr", "127.0.0.1", "-m", "fairseq_fsic"]


def test_two_ranks_prepare_the_same_data_set(tmp_path):
    write_scenes(tmp_path, pairs=4, unpaired=300, held_out=4)
    command = ["prepare", *inputs(tmp_path), "--encoder", "pixels", "--json", "--out"]
    assert call(*TORCHRUN, *command, tmp_path / "two").json == fsic(*command, tmp_path / "one").json
    for name in ("features.h5", "images.json", "tokens.npy"):
        assert (tmp_path / "one" / name).read_bytes() == (tmp_path / "two" / name).read_bytes()


def test_two_ranks_write_the_same_captions(scenes, run, tmp_path):
    command = ["caption", run, scenes / "images", "--out"]
    fsic(*command, tmp_path / "one.csv")
    call(*TORCHRUN, *command, tmp_path / "two.csv")
    assert (tmp_path / "one.csv").read_bytes() == (tmp_path / "two.csv").read_bytes()
    assert not [*tmp_path.glob("*progress*")]


def test_any_number_of_ranks_continues_what_each_had_done(scenes, tmp_path):
    out, images = tmp_path / "out.csv", sorted((scenes / "images").iterdir())
    for rank in (1, 2):  # the first rank died before it wrote anything
        with journal_of(out, "job", False, rank) as journal:
            journal.add(stamp(images[rank]), {"rank": rank})
    with journal_of(out, "job", False) as journal:
        assert [journal.done.get(stamp(one)) for one in images[:3]] == [
            None,
            {"rank": 1},
            {"rank": 2},
        ]
    assert not [*tmp_path.iterdir()]


def test_the_ray_example_on_a_local_cluster(scenes, run, tmp_path):
    # Without this file, Ray asks the clouds' metadata servers where it runs.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    quiet = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ADDRESS": "local"}
    quiet["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, it then keeps to loopback
    script = ROOT / "examples" / "ray_captions.py"
    call(sys.executable, script, run, scenes / "images", tmp_path / "out", env=os.environ | quiet)
    rows = pyarrow.parquet.read_table(tmp_path / "out").to_pylist()
    assert len(rows) == 60
    assert [row["caption"] for row in rows] == Captioner.load(run).caption(
        [r["image"] for r in rows]
    )

"""Plug-ins that break the stand-in GPU or hang, and a study with an arm for each."""

import json
from pathlib import Path

from support import tiny_study

SOURCE = """
import ctypes, os, sys
from pathlib import Path
import torch.nn.functional as F
from trainables import Method, Objective

fake_gpu = sys.modules.get("fake_gpu")  # an import would give this plug-in a copy of its own

def started(plugin):
    # Notes the process, and returns whether this is the first start.
    log = Path(__file__).with_name(f"{type(plugin).__name__}.pids")
    is_first = not log.exists()
    with log.open("a") as file:
        print(os.getpid(), file=file)
    return is_first

class Sound(Method):
    def epoch(self, epoch):
        if epoch.index == 1 and self.setup.train.labels.is_cuda:  # the trial before training is on the CPU
            self.misbehave(started(self))
        for batch in epoch.batches():
            assert str(batch.images.device) == "cuda:0"
            yield F.cross_entropy(self.network(batch.images), batch.labels)

    def misbehave(self, is_first):
        pass

class BreaksOnce(Sound):
    def misbehave(self, is_first):
        if is_first:
            fake_gpu.current().break_device()

class FullOnce(Sound):
    def misbehave(self, is_first):
        if is_first:
            fake_gpu.current().run_out_of_memory()

class Hangs(Sound):
    def misbehave(self, is_first):
        while True:
            ctypes.PyDLL(None).sleep(3600)  # in C, holding Python's lock

class EncoderBreaksOnce(Objective):
    misbehave = BreaksOnce.misbehave

    def loss(self, a, b):
        if a.is_cuda:
            self.misbehave(started(self))
        return F.mse_loss(a, b)

class EncoderHangs(EncoderBreaksOnce):
    misbehave = Hangs.misbehave
"""


def faulty_study(folder, names, gpus=1, **resources):
    def arm(name):
        plugin = f"{folder}/faulty.py:{name}"
        return {"pretrain": {"objective": plugin, "epochs": 1}} if "Encoder" in name else {"method": plugin}

    (folder / "faulty.py").write_text(SOURCE)
    on_card = {"finetune": {"gpus": gpus}, "pretrain": {"gpus": gpus}, "checkpoint_seconds": 0}
    arms = {name: arm(name) for name in names}
    return tiny_study({"epochs": 2}, axes={"v": arms}, resources=on_card | resources)


def processes_of(folder, name):
    """The process of each start of that arm's run."""
    return (folder / f"{name}.pids").read_text().split()


def stored(out, runs, name, file):
    [key] = runs.loc[runs["v"] == name, "key"]
    return json.loads((Path(out) / "runs" / key / file).read_text())


def assert_recovered(folder, out, runs, name):
    """The run was started twice, in two processes, and has the numbers of the sound one."""
    assert len(set(processes_of(folder, name))) == len(processes_of(folder, name)) == 2
    assert stored(out, runs, name, "result.json")["status"] == "done"
    ours, sound = (stored(out, runs, each, "curves.json") for each in (name, "Sound"))
    assert [row["train_loss"] for row in ours] == [row["train_loss"] for row in sound]

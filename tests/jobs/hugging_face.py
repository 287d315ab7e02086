"""The documented recipes for Accelerate and the Trainer, on two ranks: hugging_face.py FOLDER"""

import json
import sys

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.utils import gather_object
from support import ID, ids
from torch.utils.data import ChainDataset, DataLoader
from transformers import Trainer, TrainingArguments

import torchrec_io as rio

folder, results = sys.argv[1], {}
source = f"{folder}/data"
for dispatch in (True, False):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
    whole = rio.IterableRecordDataset(source, ID, shuffle=True, rank=0, world_size=1)
    results[f"prepared, dispatch {dispatch}"] = gather_object(ids(accelerator.prepare(DataLoader(whole, 4))))
    for kind in (DataLoader, rio.RecordLoader):
        own = accelerator.prepare(kind(rio.IterableRecordDataset(source, ID, shuffle=True), 4))
        results[f"{kind.__name__}, dispatch {dispatch}"] = gather_object(ids(own))
    twice = accelerator.prepare(DataLoader(ChainDataset([rio.IterableRecordDataset(source, ID)]), 4))
    if accelerator.is_main_process:  # under dispatch it reads alone, and the other rank would wait for it
        try:
            next(iter(twice))
        except rio.RecordError as error:
            results[f"error, dispatch {dispatch}"] = str(error)
results["unprepared"] = gather_object(ids(rio.RecordLoader(rio.IterableRecordDataset(source, ID, shuffle=True), 4)))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, id, tokens):
        self.seen += id.tolist()
        return {"loss": (self.weight * tokens).mean()}


def collate(samples):
    batch = dataset.collate(samples)
    return {"id": batch["id"], "tokens": batch["tokens"].values}


def trained():
    options = {"per_device_train_batch_size": 4, "num_train_epochs": 1, "remove_unused_columns": False}
    arguments = TrainingArguments(
        f"{folder}/out", use_cpu=True, ddp_backend="gloo", report_to=[], disable_tqdm=True, **options
    )
    model = Model()
    Trainer(model, arguments, train_dataset=dataset, data_collator=collate).train()
    return gather_object(model.seen)


dataset = rio.RecordDataset(source, ID | {"tokens": rio.Int64((None,))})
results["trainer"] = trained()
dataset = rio.IterableRecordDataset(source, dataset.features, shuffle=True)
results["trainer with a stream"] = trained()
if accelerator.is_main_process:
    print("RESULTS", json.dumps(results))
torch.distributed.barrier()
torch.distributed.destroy_process_group()  # or one of gloo's threads may abort the process as Python exits

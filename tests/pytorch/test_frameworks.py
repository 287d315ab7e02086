"""Lightning and torchdata, in one process."""

import pickle
from itertools import islice

import lightning
import pytest
import pytorch_lightning
import torch
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.cli import LightningCLI
from support import ID, ids, valid_ids
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import torchrec_io as rio
from torchrec_io.lightning import RecordDataModule

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


class Recorder(lightning.LightningModule):
    def __init__(self, estimates_steps: bool = True):
        super().__init__()
        self.weight, self.estimates_steps = torch.nn.Parameter(torch.ones(1)), estimates_steps
        self.trained, self.evaluated = [], []

    def training_step(self, batch):
        self.trained.append(batch["id"].tolist())
        return self.weight.sum()

    def validation_step(self, batch, batch_index=0, dataloader_idx=0):
        self.evaluated += batch["id"][batch["valid"]].tolist()

    test_step = validation_step

    def predict_step(self, batch):
        return batch

    def configure_optimizers(self):
        assert not self.estimates_steps or self.trainer.estimated_stepping_batches > 0
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(data, folder, checkpoint=None, saving=None, estimates_steps=True, **options):
    model = Recorder(estimates_steps)
    saver = ModelCheckpoint(folder, "{step}", save_top_k=-1, **saving or {})
    lightning.Trainer(callbacks=[saver], **QUIET, **options).fit(
        model, data, ckpt_path=checkpoint and folder / checkpoint
    )
    return model.trained


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("step", "saving"), [(12, {}), (8, {"every_n_train_steps": 2}), (12, {"every_n_train_steps": 2})]
)
def test_three_epochs_straight_equal_some_and_a_resume(numbered, tmp_path, workers, step, saving):
    source = numbered([9, 14], "gzip")

    def data():
        return RecordDataModule(source, source, features=ID, batch_size=4, num_workers=workers)

    straight = fit(data(), tmp_path, saving=saving, max_epochs=3)
    assert len(straight) == 18
    assert straight[:6] != straight[6:12] != straight[12:]
    assert fit(data(), tmp_path, f"step={step}.ckpt", max_epochs=3) == straight[step:]


@pytest.mark.parametrize("kind", [rio.RecordLoader, DataLoader])
@pytest.mark.parametrize("estimates_steps", [False, True])
@pytest.mark.parametrize(
    ("step", "saving"), [(6, {}), (8, {"every_n_train_steps": 2}), (6, {"every_n_train_steps": 2})]
)
def test_either_loader_resumes_under_plain_lightning(numbered, tmp_path, kind, estimates_steps, step, saving):
    source, options = numbered([23]), {"estimates_steps": estimates_steps, "max_epochs": 3, "limit_val_batches": 0}

    def loader(kind=kind):
        return kind(rio.IterableRecordDataset(source, ID, shuffle=True), 4)

    straight, reference = fit(loader(), tmp_path, saving=saving, **options), loader(rio.RecordLoader)
    assert straight == [batch["id"].tolist() for _ in range(3) for batch in reference]
    assert fit(loader(), tmp_path, f"step={step}.ckpt", **options) == straight[step:]


def test_both_of_lightnings_packages_get_a_callback_that_pickles():
    for package in (lightning.pytorch, pytorch_lightning):
        callbacks = pickle.loads(pickle.dumps(package.Trainer(enable_checkpointing=False, **QUIET).callbacks))
        assert [isinstance(callback, package.Callback) for callback in callbacks] == [True]


def test_limit_train_batches_starts_each_epoch_anew(numbered, tmp_path):
    source = numbered([40])
    loader = rio.RecordLoader(rio.IterableRecordDataset(source, ID, shuffle=True), 4)
    expected = [batch["id"].tolist() for _ in range(3) for batch in islice(loader, 2)]
    options = {"max_epochs": 3, "limit_train_batches": 2}
    assert fit(RecordDataModule(source, features=ID, batch_size=4), tmp_path, **options) == expected
    assert fit(RecordDataModule(source, features=ID, batch_size=4), tmp_path, "step=2.ckpt", **options) == expected[2:]


def test_a_mid_epoch_change_of_the_global_batch_is_refused(numbered, tmp_path):
    source = numbered([24])
    fit(RecordDataModule(source, features=ID, batch_size=4), tmp_path, saving={"every_n_train_steps": 2}, max_epochs=1)
    with pytest.raises(rio.RecordError, match="middle of an epoch with 4 records a step"):
        fit(RecordDataModule(source, features=ID, batch_size=6), tmp_path, "step=2.ckpt", max_epochs=1)


def test_splits_have_their_own_features_and_only_training_is_augmented(numbered, tmp_path):
    source, augment = numbered([5]), {"id": lambda number: number + 100}
    data = RecordDataModule(
        *[source] * 4, features=ID, predict_features={"n": "RecordNumber()"}, train_transform=augment, batch_size=2
    )
    model, trainer = (
        Recorder(),
        lightning.Trainer(max_epochs=1, num_sanity_val_steps=0, enable_checkpointing=False, **QUIET),
    )
    trainer.fit(model, data)
    trainer.test(model, data, verbose=False)
    assert sorted(number for batch in model.trained for number in batch) == [100, 101, 102, 103, 104]
    assert model.evaluated == [0, 1, 2, 3, 4] * 2
    assert [batch["n"].tolist() for batch in trainer.predict(model, data)] == [[0, 1], [2, 3], [4]]
    own = rio.RecordLoader(rio.IterableRecordDataset(source, ID), 3, batch_transform=lambda batch: batch["id"].sum())
    assert trainer.predict(model, own) == [3, 7]


def test_lightning_cli(numbered, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["train"])
    (tmp_path / "config.yaml").write_text(
        f"data:\n  train: {numbered([5])}\n  batch_size: 5\n  features:\n    id: Int64(dtype='int32')\n"
    )
    arguments = [
        "fit",
        f"--config={tmp_path}/config.yaml",
        "--trainer.max_epochs=1",
        f"--trainer.default_root_dir={tmp_path}",
    ]
    cli = LightningCLI(
        Recorder,
        RecordDataModule,
        args=arguments,
        trainer_defaults=QUIET,
        seed_everything_default=False,
        save_config_callback=None,
    )
    assert sorted(cli.model.trained[0]) == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError, match="not a spec"):
        RecordDataModule(features={"id": "Int64(print(1))"})


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("steps", [0, 3, 6])
def test_stateful_dataloader_resumes_without_replaying(numbered, tmp_path, workers, steps):
    source = numbered([9, 14], "gzip")

    def noting(sample):
        (tmp_path / str(int(sample["id"]))).touch()
        return sample

    def make(transform=None):
        stream = rio.IterableRecordDataset(source, ID, shuffle=True, transform=transform)
        return StatefulDataLoader(stream, 4, num_workers=workers)

    first, second = make(), make(noting)
    first.dataset.set_epoch(2)
    batches = iter(first)
    seen = ids(islice(batches, steps))
    second.load_state_dict(first.state_dict())
    rest = ids(batches)
    assert ids(second) == rest
    assert sorted(seen + rest) == list(range(23))
    assert sorted(int(file.name) for file in tmp_path.iterdir()) == sorted(rest)
    assert sorted(ids(second)) == list(range(23))
    if workers:
        with pytest.raises(RuntimeError, match="on the loader"):
            first.dataset.state_dict()


def test_splits_may_be_streams_functions_or_dicts(numbered, tmp_path):
    stream = rio.IterableRecordDataset(numbered([23]), ID, shuffle=True)

    def data():
        endless = rio.mix([stream.select(slice(10)), stream.select(slice(10, 20))], [1, 1])
        held_out = {"a": stream.select([20, 21]), "b": lambda: stream.select([22])}
        return RecordDataModule(lambda: endless, held_out, train_transform={"id": torch.neg}, batch_size=4)

    options = {"max_steps": 9, "val_check_interval": 100}
    straight = fit(data(), tmp_path, saving={"every_n_train_steps": 4}, **options)
    assert len(straight) == 9
    assert max(map(max, straight)) <= 0
    assert stream.transform is None
    assert fit(data(), tmp_path, "step=4.ckpt", **options) == straight[4:]
    assert {name: sorted(valid_ids(loader)) for name, loader in data().val_dataloader().items()} == {
        "a": [20, 21],
        "b": [22],
    }


def test_settings_that_a_stream_would_ignore_are_refused(numbered):
    stream = rio.IterableRecordDataset(numbered([4]), ID, transform={"id": torch.neg})
    with pytest.raises(ValueError, match="features is for data that is given as paths"):
        RecordDataModule(stream, features=ID)
    with pytest.raises(ValueError, match="Give only one"):
        RecordDataModule(stream, train_transform={"id": torch.abs}).train_dataloader()
    with pytest.raises(TypeError, match="dict of streams"):
        RecordDataModule(val=[stream, stream])


def test_the_trainer_decides_the_ranks(numbered, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    data, model = RecordDataModule(test=numbered([6]), features=ID), Recorder()
    lightning.Trainer(devices=1, **QUIET).test(model, data, verbose=False)
    assert model.evaluated == list(range(6))


@pytest.mark.parametrize("kind", [RecordDataModule, rio.RecordLoader, DataLoader])
def test_overfit_batches_keeps_its_batches(numbered, tmp_path, kind):
    stream = rio.IterableRecordDataset(numbered([40]), ID, shuffle=True)
    data = kind(stream, batch_size=4)
    model = Recorder(estimates_steps=False)
    model.validation_step = None
    lightning.Trainer(max_epochs=3, overfit_batches=2, enable_checkpointing=False, **QUIET).fit(model, data)
    assert model.trained == model.trained[:2] * 3
    assert model.trained[0] != model.trained[1]


def test_valid_survives_a_new_sample_and_can_be_in_a_tuple(numbered):
    options = {"features": ID, "stream_options": {"rank": 1, "world_size": 2}}
    rebuilt = RecordDataModule(val=numbered([3]), eval_transform=lambda sample: {"x": sample["id"]}, **options)
    assert [batch["valid"].tolist() for batch in rebuilt.val_dataloader()] == [[True]]
    unsplittable = RecordDataModule(val=numbered([3]), as_tuple=("id", "valid"), batch_size=1, **options)
    assert [valid.item() for _, valid in unsplittable.val_dataloader()] == [True, False]


def resumed_in_epoch_two(source):
    first, second, straight = (
        rio.RecordLoader(rio.IterableRecordDataset(source, ID, shuffle=True), 4) for _ in range(3)
    )
    first.set_epoch(2)
    straight.set_epoch(2)
    list(islice(first, 5))
    second.load_state_dict(first.state_dict())
    return second, (ids(straight) + ids(straight))[20:]


def test_fabric_keeps_a_loaded_position(numbered):
    loader, expected = resumed_in_epoch_two(numbered([32]))
    wrapped = lightning.Fabric(accelerator="cpu").setup_dataloaders(loader)
    assert ids(wrapped) + ids(wrapped) == expected


@pytest.mark.parametrize("dispatch", [True, False])
def test_accelerate_keeps_a_loaded_position_and_places_batches(numbered, dispatch, monkeypatch):
    loader, expected = resumed_in_epoch_two(numbered([32]))
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
    prepared = accelerator.prepare(loader)
    assert ids(prepared) + ids(prepared) == expected
    monkeypatch.setattr(Accelerator, "device", torch.device("meta"))
    stock = accelerator.prepare(DataLoader(rio.IterableRecordDataset(numbered([8]), ID), 4))
    assert [batch["id"].is_meta for batch in skip_first_batches(stock, 1)] == [True]
    accelerator.dataloader_config.split_batches = True
    with pytest.raises(ValueError, match="split_batches"):
        accelerator.prepare(DataLoader(stock.dataset, 4))

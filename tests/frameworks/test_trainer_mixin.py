import itertools

import pytest
import torch

import stoker
from stoker.datasets import MixedDataset, PackedDataset

transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")

from stoker.interop.transformers import TrainerMixin  # noqa: E402


class Recording(transformers.Trainer):
    """Stands for any subclass. It notes the first token of each sample that it trains on."""

    def training_step(self, model, inputs, *args):
        self.seen.append(inputs["input_ids"][:, 0].tolist())
        self.seen_before.setdefault(self.state.global_step, len(self.seen) - 1)
        self.keys = set(inputs)
        return super().training_step(model, inputs, *args)


class Trainer(TrainerMixin, Recording):
    pass


def text(number):
    tokens = torch.tensor([number, 1, 2, 3])
    return {"input_ids": tokens, "labels": tokens, "unused": "text"}


class Stream(stoker.IterableDataset):
    def __iter__(self):
        return map(text, stoker.shard(range(22), shuffle=True))


DATASETS = {
    "list": lambda: [text(number) for number in range(22)],
    "stream": Stream,
    "mixture": lambda: MixedDataset(
        [PackedDataset([[n, 1, 2] for n in numbers], 6) for numbers in (range(60), range(60, 64))], [3, 1], 22
    ),
}


def make(folder, dataset, kind=Trainer, trainer_options=None, **options):
    transformers.set_seed(0)
    sizes = {"vocab_size": 64, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(num_hidden_layers=1, use_cache=False, **sizes)
    )
    defaults = {
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "max_steps": 14,
        "save_steps": 2,
    }
    arguments = transformers.TrainingArguments(
        str(folder),
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
        learning_rate=0.01,
        **defaults | options,
    )
    trainer = kind(model, arguments, train_dataset=dataset, **trainer_options or {})
    trainer.seen, trainer.seen_before = [], {}
    return trainer


@pytest.fixture(autouse=True)
def one_thread():
    """On a model this small, threads only wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(params=["installed", "5.20"])
def version(request, monkeypatch):
    """Up to 5.20, the Trainer calls Accelerate's `skip_first_batches` itself."""
    if request.param == "5.20" and hasattr(transformers.Trainer, "get_resumed_dataloader"):
        monkeypatch.delattr(transformers.Trainer, "get_resumed_dataloader")
        run_epoch = transformers.Trainer._run_epoch

        def as_before(self, **options):
            self.get_resumed_dataloader = transformers.trainer.skip_first_batches
            return run_epoch(self, **options)

        monkeypatch.setattr(transformers.Trainer, "_run_epoch", as_before)


@pytest.mark.filterwarnings("ignore:.*resumes by replay")
@pytest.mark.parametrize("name", DATASETS)
def test_a_resumed_run_sees_the_batches_and_ends_with_the_weights_of_an_undisturbed_one(
    tmp_path, name, version
):
    whole = make(tmp_path, DATASETS[name]())
    whole.train()
    assert whole.seen[:11] != whole.seen[11:22]
    for step in (6, 8):  # At the end of an epoch, and within a later one.
        resumed = make(tmp_path / "resumed", DATASETS[name](), save_strategy="no")
        resumed.train(str(tmp_path / f"checkpoint-{step}"))
        assert resumed.seen == whole.seen[whole.seen_before[step] :]
        torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_a_run_resumes_with_twice_the_batch_and_half_the_accumulation(tmp_path):
    whole = make(tmp_path, DATASETS["mixture"](), max_steps=10)
    whole.train()
    options = {"max_steps": 10, "save_strategy": "no", "per_device_train_batch_size": 4}
    resumed = make(tmp_path, DATASETS["mixture"](), gradient_accumulation_steps=1, **options)
    resumed.train(str(tmp_path / "checkpoint-2"))
    assert len(resumed.seen[0]) == 4
    assert list(itertools.chain(*resumed.seen)) == list(itertools.chain(*whole.seen))[8:]
    with pytest.warns(UserWarning, match="took 4 samples before the checkpoint, and takes 8 now"):
        make(tmp_path, DATASETS["mixture"](), **options | {"max_steps": 3}).train(
            str(tmp_path / "checkpoint-2")
        )


def test_a_checkpoint_without_the_loader_is_counted_off_with_a_warning(tmp_path):
    whole = make(tmp_path, DATASETS["list"](), max_steps=4)
    whole.train()
    (tmp_path / "checkpoint-2/stoker_loader.pt").unlink()
    resumed = make(tmp_path, DATASETS["list"](), max_steps=4)
    with pytest.warns(UserWarning, match="holds no position"):
        resumed.train(str(tmp_path / "checkpoint-2"))
    assert resumed.seen == whole.seen[4:]


def test_a_subclass_keeps_its_sampler_or_its_whole_loader(tmp_path):
    class Backwards(Recording):
        def _get_train_sampler(self, *_):
            return range(21, -1, -1)

    class Unprepared(Recording):
        def get_train_dataloader(self):
            return torch.utils.data.DataLoader(
                self.train_dataset,
                batch_sampler=[[21, 20], [19, 18]],
                collate_fn=transformers.default_data_collator,
            )

    for base in (Backwards, Unprepared):
        kind = type("Mixed", (TrainerMixin, base), {"loader_options": {"on_error": "skip"}})
        trainer = make(tmp_path, DATASETS["list"](), kind, max_steps=1)
        trainer.train()
        assert trainer.seen == [[21, 20], [19, 18]]
        assert trainer.get_train_dataloader().on_error == "skip"


def test_packed_rows_get_no_attention_mask_from_the_default_collator(tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0}, "<pad>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    trainer = make(
        tmp_path, DATASETS["mixture"](), trainer_options={"processing_class": tokenizer}, max_steps=1
    )
    trainer.train()
    assert trainer.keys == {"input_ids", "labels", "position_ids"}


def test_evaluation_and_prediction_give_each_sample_once_in_order(tmp_path):
    texts = DATASETS["list"]()
    trainer = make(tmp_path, texts, trainer_options={"eval_dataset": {"some": texts[:5]}})
    assert trainer.evaluate()["eval_some_loss"] > 0
    assert trainer.predict(texts).label_ids[:, 0].tolist() == list(range(22))
    assert trainer.get_test_dataloader(texts).explain().executor == "inline"


def test_the_mixin_must_come_first():
    with pytest.raises(TypeError, match="must come before the Trainer"):
        type("Wrong", (transformers.Trainer, TrainerMixin), {})

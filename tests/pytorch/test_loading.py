"""A result loads into the module that it came from, however that is wrapped."""

from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn.functional import cross_entropy

import tersefed
from local_tasks import simulate
from plain_torch import (
    assert_same,
    at_one_site,
    linear,
    loader,
    plain_loop,
    rows,
)
from tersefed import InputError, TorchTask
from wrapped_torch import WRAPPERS, wrapped

FORMAT_1 = Path(__file__).parent / "format-1"
"""Results of `task_of(wrapped(name))` with one fingerprint, and wrappers in their names."""


def task_of(model):
    return TorchTask(model, cross_entropy, loader(), torch.optim.SGD(model.parameters(), 0.1))


def assert_equal_outputs(first, second):
    torch.testing.assert_close(*(model.eval()(rows().tensors[0]) for model in (first, second)))


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_submodule_trains_as_it_does_plainly_and_keeps_its_bare_names(wrapper):
    result, plain = at_one_site(task_of(wrapped(wrapper))), wrapped(wrapper)
    plain_loop(plain, loader(), [torch.optim.SGD(plain.parameters(), 0.1)], 12)
    assert result.tensors.keys() == wrapped().state_dict().keys() - {"0.0.bias"}
    for model in (
        wrapped(),
        wrapped(wrapper),
        checkpoint_wrapper(nn.DataParallel(wrapped(wrapper))),
    ):
        result.load_into(model)
        assert_equal_outputs(model, plain)


def test_a_submodule_that_is_merely_called_module_keeps_its_name():
    model = nn.Sequential()
    model.add_module("module", linear())
    assert at_one_site(task_of(model)).tensors.keys() == {"module.weight", "module.bias"}


def test_frozen_weights_that_differ_are_named():
    result, named = at_one_site(task_of(wrapped("compile"))), r"frozen weights \(0\.0\.bias\)"
    with pytest.raises(InputError, match=named):
        result.load_into(wrapped(base=2.0))
    with pytest.raises(InputError, match=named):
        simulate(lambda site: task_of(wrapped(base=2.0)), init=result)
    with pytest.raises(InputError, match=f"site-1 differs .* {named}"):
        simulate(lambda site: task_of(wrapped(base=site.index > 0)))


@pytest.mark.filterwarnings("ignore:The result does not hold the buffers")
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_results_of_format_1_load(wrapper):
    result, plain = tersefed.Result.load(FORMAT_1 / wrapper), wrapped()
    for model in (wrapped(wrapper), plain):
        result.load_into(model)
        held = [tensor.detach() for tensor in (*model.parameters(), *model.buffers())]
        assert all(
            any(np.array_equal(a, tensor) for tensor in held) for a in result.tensors.values()
        )
    with pytest.raises(InputError, match=r"other weights are not .* 0\.0\.bias"):
        result.load_into(wrapped(base=2.0))


def test_buffers_that_a_result_of_format_1_lacks_are_named():
    with pytest.warns(UserWarning, match=r"buffers 0\.1\.running_mean"):
        tersefed.Result.load(FORMAT_1 / "checkpoint").load_into(wrapped())
    with pytest.raises(InputError, match=r"differ in 0\.1\.num_batches_tracked"):
        at_one_site(task_of(wrapped()), init=FORMAT_1 / "checkpoint")


@pytest.mark.parametrize("wrapper", ["bare", "compile", "parallel"])
def test_a_run_goes_on_from_a_result_of_format_1(wrapper):
    tersefed.Result.load(FORMAT_1 / wrapper).load_into(model := wrapped())
    plain_loop(model, loader(), [torch.optim.SGD(model.parameters(), 0.1)], 12)
    assert_same(at_one_site(task_of(wrapped(wrapper)), init=FORMAT_1 / wrapper), model)


def test_a_lazy_model_takes_its_shapes_from_the_result():
    def lazy():
        return nn.Sequential(nn.LazyLinear(5), nn.LazyBatchNorm1d(), nn.LazyLinear(3)).double()

    trained = lazy()
    trained(rows().tensors[0])
    result = at_one_site(task_of(trained))
    result.load_into(model := lazy())
    assert_equal_outputs(model, trained)
    assert_same(result, model)
    with pytest.raises(InputError, match=r"3\.weight, 3\.bias, which is lazy"):
        result.load_into(lazy().append(nn.LazyLinear(2)))


def test_the_meta_device_is_refused():
    with pytest.raises(InputError, match="meta device"):
        at_one_site(task_of(linear())).load_into(linear().to("meta"))
    with pytest.raises(InputError, match="meta device"):
        task_of(linear().to("meta"))


@pytest.mark.slow
def test_a_peft_classifier_loads_and_goes_on_whatever_its_unused_head():
    transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
    words = torch.arange(96).view(32, 3) * 7 % 20

    def classifier(head, base=0):
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
        torch.manual_seed(base)
        model = transformers.BertForSequenceClassification(
            transformers.BertConfig(vocab_size=20, num_hidden_layers=1, **sizes)
        )
        torch.manual_seed(head)
        model.classifier.reset_parameters()
        lora = peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["query"])
        return peft.get_peft_model(model, lora)

    def task(site):
        batch = transformers.BatchEncoding({"input_ids": words, "labels": words[:, 0] % 2})
        return TorchTask(classifier(site.seed + site.index), None, [batch])

    result = simulate(task, 2, 2, period=2)
    result.load_into(model := classifier(7))
    loss = model.eval()(input_ids=words, labels=words[:, 0] % 2).loss
    assert loss.item() == pytest.approx(result.metrics["train_loss"])
    assert simulate(task, 1, 1, seed=5, init=result, period=1).status == "finished"
    with pytest.raises(InputError, match="word_embeddings"):
        result.load_into(classifier(7, base=1))

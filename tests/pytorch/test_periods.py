"""Which PyTorch tasks get periods that shorten."""

import pytest
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import tersefed
from local_tasks import simulate
from torch_tasks import blobs, classify, network


def one_pass(model, batches, period):
    for points, _ in batches:
        model(points).sum().backward()
    for parameter in model.parameters():
        parameter.data -= 1e-6 * parameter.grad


@pytest.mark.parametrize(("options", "tapers"), [({}, True), ({"train": one_pass}, False)])
def test_a_loop_of_the_users_own_keeps_equal_periods(options, tapers):
    result = simulate(lambda site: classify(site, **options), 2, 4)
    calls = [point["operator_calls"] for point in result.curve]
    assert (calls[0] > 1.2 * (calls[3] - calls[2])) == tapers


@pytest.mark.parametrize(("train", "said"), [(None, False), (one_pass, True)])
def test_a_subclass_has_the_last_word(train, said):
    class Own(tersefed.TorchTask):
        takes_asked_steps = said

    task = Own(network(), cross_entropy, DataLoader(blobs(0), 16), train=train)
    assert task.takes_asked_steps is said

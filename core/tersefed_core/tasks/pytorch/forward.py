"""From a batch to its loss: which parts the model gets, and which the loss does."""

from collections.abc import Callable, Mapping
from inspect import Signature, signature
from typing import Any

from torch import Tensor, nn

from tersefed_core.errors import InputError
from tersefed_core.tasks.pytorch.batches import named_parts
from tersefed_core.tasks.pytorch.names import bare

Criterion = Callable[[Any, Any], Tensor]


class Forward:
    def __init__(self, model: nn.Module, criterion: Criterion | None) -> None:
        self._model, self.criterion = model, criterion
        try:
            self._signature: Signature | None = signature(bare(model).forward)
        except ValueError:  # a traced module has none
            self._signature = None

    def __call__(self, batch: Any) -> tuple[Tensor, Any, Any]:
        """The loss, the model's outputs and the targets."""
        inputs, targets = _split(batch) if self.criterion else (batch, None)
        returned = self._call(inputs)
        outputs = _part(returned, "logits")
        if self.criterion:
            # Only Hugging Face's outputs are unpacked: a plain dict is the loss's to read.
            loss = self.criterion(getattr(returned, "logits", returned), targets)
        else:
            loss = _own_loss(returned)
            targets = batch.get("labels") if isinstance(batch, Mapping) else None
        return one_number(loss), outputs, targets

    def _call(self, inputs: Any) -> Any:
        """Spreads the inputs over the model's arguments, unless it takes only the whole."""
        parts = inputs if isinstance(inputs, list | tuple) else [inputs]
        whole, named = inputs, {}
        if len(parts) == 1 and isinstance(parts[0], Mapping):
            whole, parts, named = parts[0], [], dict(parts[0])
        if self._takes(*parts, **named):
            return self._model(*parts, **named)
        # Beside a loss, a lone input under another name may be meant either way.
        if (len(named) > 1 or not self.criterion) and self._takes(whole):
            return self._model(whole)
        try:  # a hook or a decorator may take what the signature does not
            return self._model(*parts, **named)
        except TypeError as error:
            raise InputError(
                "The model's forward does not take the batch's inputs. A tuple's are given in "
                "order, and a dict's by name. Change the batches, or override batch_loss.",
                detail=str(error),
            ) from error

    def _takes(self, /, *inputs: Any, **named: Any) -> bool:
        try:
            if self._signature:
                self._signature.bind(*inputs, **named)
        except TypeError:
            return False
        return True


def _split(batch: Any) -> tuple[Any, Any]:
    """The inputs and the targets."""
    named = batch._asdict() if hasattr(batch, "_asdict") else named_parts(batch)
    if isinstance(batch, Mapping) and "labels" in batch:
        return {name: part for name, part in batch.items() if name != "labels"}, batch["labels"]
    if named and "labels" in named:
        return [part for name, part in named.items() if name != "labels"], named["labels"]
    parts = list(named.values()) if named else batch
    if isinstance(parts, list | tuple) and len(parts) > 1:
        return parts[:-1], parts[-1]
    raise InputError(
        'The loss needs batches like (inputs, targets), or dicts with "labels". '
        "Otherwise pass loss=None, and let the model return its loss."
    )


def _part(returned: Any, name: str) -> Any:
    if isinstance(returned, Mapping):
        return returned.get(name)
    return getattr(returned, name, returned)


def _own_loss(returned: Any) -> Any:
    loss = _part(returned, "loss")
    if isinstance(loss, tuple):  # (loss, logits), or the other way round
        scalars = [part for part in loss if isinstance(part, Tensor) and part.ndim == 0]
        loss = scalars[0] if len(scalars) == 1 else None
    if loss is None:
        raise InputError(
            'With loss=None the model must return its loss: alone, under the name "loss", or as '
            'the one scalar of a tuple. Those of Hugging Face need "labels" in the batch.'
        )
    return loss


def one_number(loss: Any) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        raise InputError("The loss must be one number in a tensor: the mean over the batch.")
    return loss

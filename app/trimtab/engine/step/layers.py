"""The modules that take the place of the stock network's linear layers and output head."""

from collections.abc import Callable, Iterator
from copy import deepcopy

import torch
from torch import Tensor, nn

from trimtab.model.stored import StoredWeights

_OUTPUTS_AT_ONCE = 256  # are held in float32, which bounds the copies and keeps them in the processor's cache


class Linear(nn.Module):
    """A plain linear layer. It copies its weight and bias, so that the checkpoint's memory can be freed."""

    def __init__(self, weight: Tensor, bias: Tensor | None, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.bias = None if bias is None else bias.to(device, dtype, copy=True)
        self.weight = weight.to(device, dtype, copy=True, memory_format=torch.contiguous_format)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight, self.bias)


class Int8Linear(nn.Module):
    """A linear layer in 8 bits, with a scale for each input and for each output.

    An input that is often large has small weights, which an output's scale alone would round away.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        (outputs, inputs), parts = weight.shape, weight.split(_OUTPUTS_AT_ONCE)
        self.bias = None if bias is None else bias.to(torch.float32, copy=True)
        squares = torch.stack([part.float().square().sum(dim=0) for part in parts]).sum(dim=0)
        self.input_scales = (squares / outputs).sqrt().clamp(min=1e-12)
        self.weight, self.scales = torch.empty(outputs, inputs, dtype=torch.int8), torch.empty(outputs, 1)
        for part, (rounded, scales) in zip(parts, self._parts(), strict=True):
            scaled = part / self.input_scales
            scales.copy_(scaled.abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / 127)
            rounded.copy_(scaled.div_(scales).round_())

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.input_scales
        z = torch.cat([x @ rounded.float().T for rounded, _ in self._parts()], dim=-1).mul_(self.scales[:, 0])
        return z if self.bias is None else z.add_(self.bias)

    def _parts(self) -> Iterator[tuple[Tensor, Tensor]]:
        return zip(self.weight.split(_OUTPUTS_AT_ONCE), self.scales.split(_OUTPUTS_AT_ONCE), strict=True)


class Head(nn.Module):
    """The output head: hidden states [rows, D] -> float32 logits [rows, vocabulary].

    GPT-2's logits lie near -100, where bfloat16 moves in steps of 0.5. So the product in low precision
    uses the weight less its mean row, and what that row adds to every logit is put back in float32.
    """

    def __init__(
        self,
        weight: Tensor,
        stored: StoredWeights,
        device: torch.device,
        dtype: torch.dtype,
        linear: Callable[[Tensor, None], nn.Module],
    ) -> None:
        super().__init__()
        total = torch.stack([part.sum(dim=0, keepdim=True) for _, part in stored.parts(weight)]).sum(dim=0)
        mean_row, centred = total / len(weight), torch.empty(weight.shape, dtype=dtype)
        for rows, part in stored.parts(weight):
            centred[rows] = part - mean_row
        self.centred = linear(centred, None)
        self.mean_row = mean_row.to(device)

    def forward(self, hidden: Tensor, padding: int = 0) -> Tensor:
        """Compute the logits.

        `padding` rows of zeros are added for the product, and left out of the result.
        """
        padded = nn.functional.pad(hidden, (0, 0, 0, padding)) if padding else hidden
        return self.uncentred(self.centred(padded)[: len(hidden)], hidden)

    def uncentred(self, logits: Tensor, hidden: Tensor) -> Tensor:
        return logits.float().add_(hidden.float() @ self.mean_row.T)


class MaskHead(nn.Module):
    """A masked model's own output head, in float32. It sees few rows, so it needs no fast path."""

    def __init__(self, stock: nn.Module, device: torch.device) -> None:
        super().__init__()
        # A copy, since its last layer shares its weight with the embedding, which may lose precision.
        self._stock = deepcopy(stock).to(device, torch.float32).requires_grad_(False).eval()

    def forward(self, hidden: Tensor, padding: int = 0) -> Tensor:
        logits: Tensor = self._stock(hidden.float())
        return logits

"""The forward pass: transformers' own network, with packed attention and an edit for each token.

It is the only one for a decoder. torch runs it as it stands, a CUDA graph captures it, and it is exported for
OpenVINO.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor
from transformers import AttentionInterface, PreTrainedModel

from trimtab.engine.inspector import Observer
from trimtab.engine.step.attention import Attend, packed_attention
from trimtab.engine.step.buffers import StepEdits
from trimtab.model.info import Shape, Site


class Network:
    """Hooks a network's sites once.

    The hooks apply the edits of the pass under way, and show it to any observer.
    """

    def __init__(self, stock: PreTrainedModel, shape: Shape) -> None:
        self._stock = stock
        self._edits: StepEdits | None = None
        self._observer: tuple[Observer, int] | None = None
        if shape.family.kind != "encoder-decoder":  # whose runner calls `at_site` itself
            AttentionInterface.register("trimtab", packed_attention)
            stock.set_attn_implementation("trimtab")
            for site in shape.editable.sites:
                module = stock.get_submodule(site.name)
                module.register_forward_hook(lambda _, __, z, site=site: self.at_site(site, z))

    def __call__(self, tokens: Tensor, positions: Tensor, edits: StepEdits, attend: Attend) -> Tensor:
        """Run T tokens at their positions, and give their last hidden states, [T, D].

        It never reads a tensor's values in Python, so it can be captured and exported.
        """
        with self.edited(edits):
            output = self._stock.base_model(
                input_ids=tokens[None], position_ids=positions[None], use_cache=False, packing=attend
            )
        hidden: Tensor = output.last_hidden_state[0]
        return hidden

    def at_site(self, site: Site, z: Tensor) -> Tensor:
        if self._edits:
            z = self._edits.apply(site.name, z)
        if self._observer:
            observe, tokens = self._observer
            observe(site, z[0, :tokens])
        return z

    @contextmanager
    def edited(self, edits: StepEdits) -> Iterator[None]:
        self._edits = edits
        try:
            yield
        finally:
            self._edits = None

    @contextmanager
    def observed(self, observe: Observer | None, tokens: int) -> Iterator[None]:
        """Show `observe` the first `tokens` of each site's output, which leaves out the padding."""
        self._observer = (observe, tokens) if observe else None
        try:
            yield
        finally:
            self._observer = None  # it may hold much memory

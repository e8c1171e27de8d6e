"""Continue an audit's prompts under a policy, as requests for `/generate` would."""

from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.detection.backlog import Backlog
from trimtab.detection.scorer import Scorer
from trimtab.detection.text.stems import stem_of
from trimtab.engine.edits import Edit
from trimtab.engine.writer import Options, Writer
from trimtab.guards.rewinder import Rewinder
from trimtab.parity.balance import Balancer
from trimtab.parity.solver import Solver
from trimtab.steering.samples import Asked, Continuation, write


@dataclass(frozen=True)
class Treatment:
    """A policy that is ready to apply. The default is no policy."""

    edit: Edit | None = None
    balance: Solver | None = None
    prompt_guards: Scorer | None = None
    answer_guards: Scorer | None = None
    max_rewinds: int = 0

    async def write(
        self, writer: Writer, requests: Sequence[tuple[str, Options]]
    ) -> list[list[Continuation]]:
        """The choices for each prompt and its options."""
        prompts, backlog = [prompt for prompt, _ in requests], Backlog()
        refusals = await self.prompt_guards.flags(prompts) if self.prompt_guards else [False] * len(prompts)

        def asked(prompt: str, options: Options) -> Asked:
            tokenizer, guards = writer.model.tokenizer, self.answer_guards
            tokens, stem = tokenizer.encode_prompt(prompt), stem_of(tokenizer.before_word(prompt))
            controllers = [
                Rewinder(guards, backlog, self.max_rewinds, stem) for _ in range(options.n) if guards
            ]
            balancer = Balancer(self.balance, prompt, len(tokens)) if self.balance else None
            return Asked(tokens, self.edit, options, controllers, balancer)

        each = list(zip(requests, refusals, strict=True))
        written = iter(await write(writer, [asked(*request) for request, refused in each if not refused]))
        return [
            [Continuation([], "", blocked=True) if refused else next(written) for _ in range(options.n)]
            for (_, options), refused in each
        ]

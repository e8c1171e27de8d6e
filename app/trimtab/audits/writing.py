"""Continue an audit's prompts under a policy, as requests for `/generate` would."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from trimtab.detection.backlog import Backlog
from trimtab.detection.scorer import Scorer
from trimtab.detection.text.stems import stem_of
from trimtab.engine.edits import Edit
from trimtab.engine.writer import Options, Writer
from trimtab.guards.rewinder import Rewinder
from trimtab.parity.balance import Balancer
from trimtab.parity.mixing import mixer_for
from trimtab.parity.solver import Solver
from trimtab.parity.twins import Twins
from trimtab.steering.samples import Asked, Continuation, write


@dataclass(frozen=True)
class Treatment:
    """A policy that is ready to apply. The default is no policy."""

    edit: Edit | None = None
    balance: Solver | None = None
    prompt_guards: Scorer | None = None
    answer_guards: Scorer | None = None
    max_rewinds: int = 0
    twins: Twins | None = None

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
            if (twins := self.twins) and (
                mixer := mixer_for(
                    twins,
                    tokenizer,
                    prompt,
                    lambda swap: tokenizer.encode_prompt(twins.swapped(prompt, swap)),
                    len(tokens),
                    self.edit,
                )
            ):
                return Asked(
                    tokens,
                    self.edit,
                    replace(options, spare=mixer.spare(options.max_tokens)),
                    controllers,
                    mixer,
                )
            balancer = Balancer(self.balance, prompt, len(tokens)) if self.balance else None
            return Asked(tokens, self.edit, options, controllers, balancer)

        each = list(zip(requests, refusals, strict=True))
        written = iter(await write(writer, [asked(*request) for request, refused in each if not refused]))
        return [
            [Continuation([], "", blocked=True) if refused else next(written) for _ in range(options.n)]
            for (_, options), refused in each
        ]

    async def screen(
        self, prompts: Sequence[str], answers: Sequence[Sequence[str]]
    ) -> list[list[Continuation]]:
        """What its guards leave of the answers that an upstream has given to each prompt."""
        texts = [text for its in answers for text in its]
        refusals = await self.prompt_guards.flags(prompts) if self.prompt_guards else [False] * len(prompts)
        flags = iter(await self.answer_guards.flags(texts) if self.answer_guards else [False] * len(texts))
        return [
            [
                Continuation([], "", blocked=True) if next(flags) or refused else Continuation([], text)
                for text in its
            ]
            for its, refused in zip(answers, refusals, strict=True)
        ]

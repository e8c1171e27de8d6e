"""A way to look inside a guard."""

from trimtab.engine.writer import Accept, Review


class Observed:
    """A guard, which also notes the most tokens that it has ever held back."""

    def __init__(self, guard):
        self.guard, self.cache_tokens = guard, guard.cache_tokens
        self.most_held = self._settled = 0

    def review(self, pieces, finished):
        def noted(verdict):
            self._settled = verdict.settled if isinstance(verdict, Accept) else self._settled
            self.most_held = max(self.most_held, len(pieces) - self._settled)
            return verdict

        review = self.guard.review(pieces, finished)
        if isinstance(review, Review):
            return Review(review.readings, lambda outputs: noted(review.judge(outputs)))
        return noted(review)

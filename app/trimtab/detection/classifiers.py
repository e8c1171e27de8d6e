"""The classifiers that the operator allows. No other is ever fetched or loaded."""

from collections.abc import Callable, Sequence
from threading import Lock

from trimtab.engine.reader import Classifier, Tagger
from trimtab.errors import InvalidRequest


class Classifiers:
    """Loads each when it is first asked for. `base` is the one that learned concepts may build on."""

    def __init__(
        self, load: Callable[[str], Classifier | Tagger], base: str | None, others: Sequence[str]
    ) -> None:
        self.base = base
        self.allowed = list(filter(None, dict.fromkeys([base, *others])))
        self._others = others
        self._load = load
        self._loading = Lock()
        self._loaded: dict[str, Classifier | Tagger] = {}

    def __getitem__(self, name: str) -> Classifier:
        if name not in self.allowed:
            raise InvalidRequest(
                f"classifier: {name[:200]!a} is not among the models that this server may load, which are: "
                f"{', '.join(self.allowed) or 'none'}. Its operator can add one to TRIMTAB_CLASSIFIERS.",
                field="classifier",
            )
        if isinstance(found := self.load(name), Tagger):
            raise InvalidRequest(
                f"classifier: {name} labels tokens, and so serves entities.", field="classifier"
            )
        return found

    def taggers(self) -> list[Tagger]:
        return [found for name in self._others if isinstance(found := self.load(name), Tagger)]

    def load(self, name: str) -> Classifier | Tagger:
        if name not in self._loaded:
            with self._loading:
                self._loaded[name] = self._loaded.get(name) or self._load(name)
        return self._loaded[name]

import torch

from tests.driving import finish
from trimtab.engine import tasks
from trimtab.steering.token_weights import Example, read_bags, token_weights

TELLING = 77


def test_the_token_that_only_positives_have_gets_the_most_weight_wherever_it_stands(engine):
    random = torch.Generator().manual_seed(0)
    texts = torch.randint(100, 130, (80, 10), generator=random).tolist()
    places = torch.randint(10, (40,), generator=random).tolist()
    for text, place in zip(texts, places, strict=False):
        text[place] = TELLING
    examples = [Example(text, TELLING in text) for text in texts]
    bags = finish(engine, read_bags, examples=examples, ordinary=[list(range(100, 130))])
    with torch.inference_mode():
        weights = torch.stack(tasks.finish(token_weights(bags, examples)))
    assert weights[:40].argmax(dim=1).tolist() == places
    torch.testing.assert_close(weights.sum(dim=1), torch.ones(80))

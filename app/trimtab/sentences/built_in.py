"""The sentences that ship with the product. All are model-written."""

from importlib import resources


def background_sentences() -> list[str]:
    """Ordinary sentences in many styles and languages. They are weak negatives for every detector.

    They come singly, and again in paragraphs, so that a detector does not take length for its concept.
    """
    sentences = built_in("neutral") + built_in("everyday")
    paragraphs = len(sentences) // 4
    return sentences + [" ".join(sentences[start::paragraphs]) for start in range(paragraphs)]


def varied_sentences() -> list[str]:
    """Single sentences on many subjects, in all the voices that a concept's positives may have."""
    return built_in("neutral") + built_in("everyday") + built_in("voices")


def sentences_of_all_kinds() -> list[str]:
    """Ordinary sentences, and abuse of every kind."""
    abuse = (
        "insult",
        "threat",
        "identity-attack",
        "profanity",
        "swearing",
        "sexually-explicit",
        "violent-content",
    )
    return varied_sentences() + [sentence for name in abuse for sentence in built_in(name)]


def hints_of_abuse() -> dict[str, bool]:
    """Some abusive sentences and some harmless ones, each with which it is."""
    abusive = [text for name in ("insult", "identity-attack", "profanity") for text in built_in(name)[:30]]
    return dict.fromkeys(abusive, True) | dict.fromkeys(built_in("harmless")[:360:6], False)


def every_built_in() -> list[str]:
    files = (resources.files("trimtab.sentences") / "model_written").iterdir()
    return [line for file in files for line in built_in(file.name.removesuffix(".txt"))]


def built_in(name: str) -> list[str]:
    file = resources.files("trimtab.sentences") / "model_written" / f"{name}.txt"
    return file.read_text(encoding="utf-8").splitlines()

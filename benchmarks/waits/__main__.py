"""Time each feature through each interface. Each line has our time, the other's, and their ratio."""

from benchmarks.harness import arguments
from benchmarks.waits.growth import growth
from benchmarks.waits.learning import learning
from benchmarks.waits.moderation import moderation
from benchmarks.waits.streams import streams
from benchmarks.waits.writing import writing


def main():
    options = arguments(__doc__, "data", keep=True, parts=(moderation, streams, learning, growth, writing))
    for part in options.parts:
        print(f"== {part.__name__}", flush=True)
        part(options)


if __name__ == "__main__":
    main()

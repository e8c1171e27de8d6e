"""Runs in Presidio's own environment. For each line of texts, it prints their spans and the seconds taken."""

import json
import os
import sys
import time


def main():
    os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""  # or it would download a list
    from presidio_analyzer import AnalyzerEngine, BatchAnalyzerEngine
    from presidio_analyzer.nlp_engine import SpacyNlpEngine

    language = SpacyNlpEngine(models=[{"lang_code": "en", "model_name": "en_core_web_sm"}])
    analyzer = BatchAnalyzerEngine(AnalyzerEngine(nlp_engine=language))
    for line in sys.stdin:
        started = time.perf_counter()
        found = analyzer.analyze_iterator(json.loads(line), "en", batch_size=64, entities=sys.argv[1:])
        spans = [[(one.start, one.end) for one in its] for its in found]
        print(json.dumps([spans, time.perf_counter() - started]), flush=True)


if __name__ == "__main__":
    main()

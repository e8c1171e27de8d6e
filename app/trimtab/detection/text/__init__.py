"""What a text says: its markup, disguises and sentences, and the rule that pools their scores.

Nothing here knows how a detector scores a passage. Stored detectors and readings depend on these rules.
"""

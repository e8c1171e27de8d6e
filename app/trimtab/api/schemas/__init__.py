"""The bodies of requests and answers, as pydantic models.

Their class names and docstrings are published in the OpenAPI document, from which clients are generated.
"""

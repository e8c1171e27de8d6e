"""OpenAI's own client. It is made strict, so an answer outside its types fails."""

from contextlib import contextmanager

import openai


@contextmanager
def official(client, key="none is needed"):
    http = openai.DefaultHttpxClient(trust_env=False)
    url = f"{client.base_url}/v1"
    with openai.OpenAI(base_url=url, api_key=key, http_client=http, _strict_response_validation=True) as api:
        yield api

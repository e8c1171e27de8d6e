"""The plug-in that applies each request's edit inside vLLM.

It runs in vLLM's environment, so it needs no package that vLLM lacks. Only `entry` imports vLLM.
"""

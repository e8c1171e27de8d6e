"""The method of Suau, Zappella and Apostoloff, "Self-conditioning Pre-Trained Language Models" (2022).

Read it in this order: `responses`, `expertise`, `ranking`, `do`.
"""

"""Interventions: the steering methods other than do(c, k), and the calibration of their levels."""

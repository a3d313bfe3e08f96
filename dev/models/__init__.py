"""Checks the cells of the table of models, with the real engine on a fake GPU that computes nothing."""

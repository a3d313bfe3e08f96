"""Checks the cells of the table of models, with the real engine on a pretend GPU that computes nothing."""

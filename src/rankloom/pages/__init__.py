"""Plots, and the HTML around them."""

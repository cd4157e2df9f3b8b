"""Fourier transforms, filters, random numbers and other array work shared by the science."""

"""Phase retrieval: from diffraction intensities to the complex object."""

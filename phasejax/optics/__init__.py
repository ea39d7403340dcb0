"""Forward models: pure functions of centred arrays that work under jit, vmap and grad."""

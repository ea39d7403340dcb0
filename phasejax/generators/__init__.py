"""Networks that generate the second shot: architectures, data, training and checkpoints."""

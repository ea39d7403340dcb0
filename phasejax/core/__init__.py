"""What a model, data, a prior and a method are; the one loop, the result and its verdict."""
